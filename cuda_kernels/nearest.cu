// Distances from rows to centres by the defining kernel.
#include "tiles.cuh"

// Each row's two nearest centres: squared, or as bounds if there are margins.
struct NearestTwo {
    int* labels;
    real *best, *second;
    const Margins* margins;

    DEVICE void set(i64 row, const BestTwo<real>& found) const {
        labels[row] = found.index;
        best[row] = margins ? margins->upper_bound(found.best) : found.best;
        second[row] = margins ? margins->lower_bound(found.second) : found.second;
    }
};

// Few rows would leave most of the card idle, so each tile of them shares the centres out among
// `parts` blocks. Only the card knows how long a list is.
struct Split {
    BestTwo<real>* findings;  // tile, part, row; null if the rows are known to be many
    i64 room, n_centres;      // room: how many tiles of findings fit

    DEVICE int parts(i64 count) const {
        const i64 tiles = (count + TILE - 1) / TILE;
        return findings && count ? (int)larger<i64>(1, smaller(room / tiles, (n_centres + TILE - 1) / TILE)) : 1;
    }
};

// A block takes 64 listed rows through its centres (see tiles.cuh); 16 lanes then merge a row's findings.
KERNEL_OF_BLOCKS(sizeof(real) == 4 ? 2 : 1)
nearest_two(Points points, RowList list, Split split, NearestTwo out, Points centres) {
    __shared__ Staged staged;
    const i64 count = list.size(points.n_rows);
    const int k = (int)centres.n_rows, parts = split.parts(count);
    for (i64 job = blockIdx.x; job / parts * TILE < count; job += gridDim.x) {
        const TileSource rows{points, list, job / parts * TILE, count};
        BestTwo<real> found[SHARE];
        for (int start = (int)(job % parts) * TILE; start < k; start += parts * TILE) {
            real total[SHARE][SHARE] = {};
            tile_norms<SQUARED>(staged, rows, TileSource{centres, {}, start, k}, 0, total);
#pragma unroll
            for (int j = 0; j < SHARE; ++j)
#pragma unroll
                for (int i = 0; i < SHARE; ++i)
                    if (start + share_column() + j < k) found[i].offer(total[i][j], start + share_column() + j);
        }
#pragma unroll
        for (int i = 0; i < SHARE; ++i) {
            found[i].merge_lanes(TILE / SHARE);
            if (share_column() || rows.first + share_row() + i >= count) continue;
            if (parts > 1) split.findings[job * TILE + share_row() + i] = found[i];
            else out.set(rows.row(share_row() + i), found[i]);
        }
    }
}

// Finishes what nearest_two has split. A thread per row.
KERNEL merge_parts(Points points, RowList list, Split split, NearestTwo out) {
    const i64 count = list.size(points.n_rows);
    const int parts = split.parts(count);
    for (i64 i = thread_index(); i < count && parts > 1; i += thread_count()) {
        BestTwo<real> found;
        for (int part = 0; part < parts; ++part) {
            const BestTwo<real> some = split.findings[(i / TILE * parts + part) * TILE + i % TILE];
            found.merge(some.best, some.second, some.index);
        }
        out.set(list[i], found);
    }
}

// Each row's squared distance to its own centre. Bound by memory: a warp reads 32 rows across its
// lanes, DEPTH features at a time, and transposes the differences so that a lane sums one row.
KERNEL_OF_BLOCKS(3) own_distances(Points points, const real* centres, const int* labels, real* out) {
    constexpr int ROWS = 32 / DEPTH, IN_FLIGHT = 8;  // the rows that one load covers, and loads at once
    __shared__ real all_steps[WARPS][32][DEPTH + 1];
    auto& steps = all_steps[warp()];
    const i64 n = points.n_rows, d = points.n_features;
    for (i64 first = thread_index() - lane(); first < n; first += thread_count()) {
        real total = 0;
        for (i64 start = 0; start < d; start += DEPTH) {
            const int depth = (int)smaller<i64>(DEPTH, d - start), f = lane() % DEPTH;
#pragma unroll 1
            for (int top = lane() / DEPTH; top < 32 && f < depth; top += ROWS * IN_FLIGHT) {
                const auto row = [&](int i) { return smaller(first + top + ROWS * i, n - 1); };
                real x[IN_FLIGHT];
                points.read(x, [&](int i) { return Cell{row(i), start + f}; });
#pragma unroll
                for (int i = 0; i < IN_FLIGHT; ++i) steps[top + ROWS * i][f] = x[i] - centres[labels[row(i)] * d + start + f];
            }
            __syncwarp();
            for (int g = 0; g < depth; ++g) total = fma(steps[lane()][g], steps[lane()][g], total);
            __syncwarp();
        }
        if (first + lane() < n) out[first + lane()] = total;
    }
}
