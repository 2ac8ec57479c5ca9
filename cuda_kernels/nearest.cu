// Distances from rows to centres by the defining kernel.
#include "tiles.cuh"

// The two nearest centres of each listed row: squared, or as bounds if there are margins.
// A block takes 64 rows through all centres (see tiles.cuh); 16 lanes then merge a row's findings.
KERNEL nearest_two(Points points, RowList list, Points centres, const Margins* margins, int* labels,
                   real* best, real* second) {
    __shared__ Staged staged;
    const i64 count = list.size(points.n_rows);
    const int k = (int)centres.n_rows;
    for (i64 first = (i64)blockIdx.x * TILE; first < count; first += (i64)gridDim.x * TILE) {
        const TileSource rows{points, list, first, count};
        BestTwo<real> found[SHARE];
        for (int start = 0; start < k; start += TILE) {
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
            if (share_column() == 0 && first + share_row() + i < count) {
                const i64 row = rows.row(share_row() + i);
                labels[row] = found[i].index;
                best[row] = margins ? margins->upper_bound(found[i].best) : found[i].best;
                second[row] = margins ? margins->lower_bound(found[i].second) : found[i].second;
            }
        }
    }
}

// Each row's squared distance to its own centre. Bound by memory: a warp reads 32 rows across its
// lanes, DEPTH features at a time, and transposes the differences so that a lane sums one row.
KERNEL own_distances(Points points, const real* centres, const int* labels, real* out) {
    __shared__ real all_steps[WARPS][32][DEPTH + 1];
    auto& steps = all_steps[warp()];
    const i64 n = points.n_rows, d = points.n_features;
    for (i64 first = thread_index() - lane(); first < n; first += thread_count()) {
        real total = 0;
        const int count = (int)smaller<i64>(32, n - first);
        for (i64 start = 0; start < d; start += DEPTH) {
            const int depth = (int)smaller<i64>(DEPTH, d - start);
            for (int at = lane(); at < count * depth; at += 32) {
                const int i = at / depth, f = at % depth;
                steps[i][f] = points(first + i, start + f) - centres[labels[first + i] * d + start + f];
            }
            __syncwarp();
            if (lane() < count)
                for (int f = 0; f < depth; ++f) total = fma(steps[lane()][f], steps[lane()][f], total);
            __syncwarp();
        }
        if (lane() < count) out[first + lane()] = total;
    }
}
