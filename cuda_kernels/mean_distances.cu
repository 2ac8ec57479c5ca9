// Mean distances from rows to clusters, under the compile-time NORM.
//
// A block takes 64 visiting rows of one group through its clusters' members (see tiles.cuh). The
// order of the sums is that of families/mean_distances.py: the 16 threads across a tile are its slots.
// So float64 enters once per 512 members, and arithmetic in the working precision is the limit.
#include "tiles.cuh"

constexpr int RUN = 512;

struct Clusters { i64 *members, *starts; };

struct Visits {
    i64 *rows, *starts;
    i64 span;
    const int* skipped;
};

// Group g has the blocks from tile_ends[g - 1] to tile_ends[g].
KERNEL_OF_BLOCKS(NORM != SQUARED && sizeof(real) == 8 ? 1 : 2)
least_mean_distances(Points points, i64 finish, double p, Clusters clusters, Visits visits, const i64* tile_ends,
                     i64 n_groups, double* out) {
    __shared__ Staged staged;
    i64 group = 0;
    for (i64 end = n_groups; group < end;) {
        const i64 middle = (group + end) / 2;
        if (tile_ends[middle] <= blockIdx.x) group = middle + 1;
        else end = middle;
    }
    if (group == n_groups) return;
    const i64 first = visits.starts[group] + (blockIdx.x - (group ? tile_ends[group - 1] : 0)) * TILE;
    const TileSource rows{points, {visits.rows, nullptr}, first, visits.starts[group + 1]};
    // Of the threads that share four rows, each of the first four keeps one row's result.
    const int slot = share_column() / SHARE;
    const i64 mine = first + share_row() + slot;
    const bool keeps = slot < SHARE && mine < rows.count;
    const int skipped = keeps && visits.skipped ? visits.skipped[mine] : -1;
    double least = INF;
    for (i64 cluster = group * visits.span; cluster < (group + 1) * visits.span; ++cluster) {
        const i64 start = clusters.starts[cluster], stop = clusters.starts[cluster + 1];
        double total = 0;
        for (i64 run = start; run < stop; run += RUN) {
            real sums[SHARE] = {}, own = 0;
            for (i64 tile = run; tile < smaller(run + RUN, stop); tile += TILE) {
                real norms[SHARE][SHARE] = {};
                tile_norms<NORM>(staged, rows, TileSource{points, {clusters.members, nullptr}, tile, stop}, (real)p, norms);
                const int count = (int)smaller<i64>(TILE, stop - tile) - share_column();
#pragma unroll
                for (int i = 0; i < SHARE; ++i) {
                    real four = 0;
#pragma unroll
                    for (int j = 0; j < SHARE; ++j)
                        if (j < count) four += NORM == SQUARED && finish == ROOT ? sqrt(norms[i][j]) : norms[i][j];
                    sums[i] += four;
                }
            }
#pragma unroll
            for (int i = 0; i < SHARE; ++i) {
                for (int half = TILE / SHARE / 2; half; half /= 2) sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], half);
                if (slot == i) own = sums[i];
            }
            total += own;
        }
        if (keeps && cluster != skipped) least = smaller(least, total / (double)(stop - start));
    }
    if (keeps) out[mine] = least;
}
