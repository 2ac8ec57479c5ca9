// Distances from rows to centres by the defining kernel.
#include "tiles.cuh"

// Each row's two nearest centres, and the squared distances to them.
struct NearestTwo {
    int* labels;
    real *best, *second;

    DEVICE void set(i64 row, const BestTwo<real>& found) const {
        labels[row] = found.index, best[row] = found.best, second[row] = found.second;
    }
};

// A block takes 64 rows through one of `parts` shares of the centres (see tiles.cuh); 16 lanes then
// merge a row's findings. With several parts, those go to `findings`, by row and part.
KERNEL_OF_BLOCKS(sizeof(real) == 4 ? 2 : 1)
nearest_two(Points points, Points centres, i64 parts, BestTwo<real>* findings, NearestTwo out) {
    __shared__ Staged staged;
    const int k = (int)centres.n_rows, part = blockIdx.x % (unsigned)parts;
    const TileSource rows{points, {}, (i64)(blockIdx.x / (unsigned)parts) * TILE, points.n_rows};
    BestTwo<real> found[SHARE];
    for (int start = part * TILE; start < k; start += (int)parts * TILE) {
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
        const i64 row = rows.first + share_row() + i;
        if (share_column() || row >= points.n_rows) continue;
        if (parts > 1) findings[row * parts + part] = found[i];
        else out.set(row, found[i]);
    }
}

// Finishes what nearest_two has split. A thread per row.
KERNEL merge_parts(i64 n_rows, i64 parts, const BestTwo<real>* findings, NearestTwo out) {
    for (i64 row = thread_index(); row < n_rows; row += thread_count()) {
        BestTwo<real> found;
        for (int part = 0; part < parts; ++part) {
            const BestTwo<real> some = findings[row * parts + part];
            found.merge(some.best, some.second, some.index);
        }
        out.set(row, found);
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
