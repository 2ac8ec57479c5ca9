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

// A launch adds the runs that start `from` to `to` members into their group. `totals` holds each
// visit's sum over the cluster that it has begun, and `least` its best mean so far.
struct Window {
    i64 from, to;
    double *totals, *least;
};

// With up to DEPTH features the visiting rows are staged once, and each thread stages one whole
// member at a time. That leaves little beside a pair's own subtractions, FMAs and root.
struct Resident {
    Share rows[DEPTH][TILE / SHARE + 1], members[DEPTH][THREADS / SHARE];

    DEVICE void stage_members(const Points& points, i64 row) {
        const int d = (int)points.n_features;
        __syncthreads();  // the previous members have been read
        for (int f = 0; f < d; f += SHARE) {
            real values[SHARE];
            points.read(values, [&](int i) { return Cell{row, smaller(f + i, d - 1)}; });
#pragma unroll
            for (int i = 0; i < SHARE; ++i) members[f + i][threadIdx.x / SHARE].at[threadIdx.x % SHARE] = values[i];
        }
        __syncthreads();  // these are staged
    }

    // As tile_norms, for the staged members from `first` on.
    DEVICE void squares(int first, int d, real (&total)[SHARE][SHARE]) const {
#pragma unroll 4
        for (int f = 0; f < d; ++f) {
            const Share x = rows[f][share_row() / SHARE], y = members[f][(first + share_column()) / SHARE];
#pragma unroll
            for (int i = 0; i < SHARE; ++i)
#pragma unroll
                for (int j = 0; j < SHARE; ++j) total[i][j] = fma(x.at[i] - y.at[j], x.at[i] - y.at[j], total[i][j]);
        }
    }
};

// Group g has the blocks from tile_ends[g - 1] to tile_ends[g]. `shared` is Resident or Staged.
template <bool RESIDENT, class Shared>
DEVICE void visit_clusters(Shared& shared, const Points& points, i64 finish, double p, const Clusters& clusters, const Visits& visits,
                           const i64* tile_ends, i64 n_groups, const Window& window) {
    i64 group = 0;
    for (i64 end = n_groups; group < end;) {
        const i64 middle = (group + end) / 2;
        if (tile_ends[middle] <= blockIdx.x) group = middle + 1;
        else end = middle;
    }
    if (group == n_groups) return;
    const i64 first = visits.starts[group] + (blockIdx.x - (group ? tile_ends[group - 1] : 0)) * TILE;
    const TileSource rows{points, {visits.rows, nullptr}, first, visits.starts[group + 1]};
    if constexpr (RESIDENT) rows.stage(shared.rows, 0);
    // Of the threads that share four rows, each of the first four keeps one row's result.
    const int slot = share_column() / SHARE;
    const i64 mine = first + share_row() + slot;
    const bool keeps = slot < SHARE && mine < rows.count;
    const i64* starts = clusters.starts + group * visits.span;
    for (int cluster = 0; cluster < visits.span && starts[cluster] - starts[0] < window.to; ++cluster) {
        const i64 stop = starts[cluster + 1], done = larger<i64>(starts[0] + window.from - starts[cluster] + RUN - 1, 0) / RUN * RUN;
        for (i64 run = starts[cluster] + done; run < smaller(stop, starts[0] + window.to); run += RUN) {
            const int length = (int)smaller<i64>(RUN, stop - run);
            real sums[SHARE] = {}, own = 0;
            for (int tile = 0; tile < length; tile += TILE) {
                real norms[SHARE][SHARE] = {};
                if constexpr (RESIDENT) {
                    if (tile % THREADS == 0) shared.stage_members(points, clusters.members[run + smaller<int>(tile + threadIdx.x, length - 1)]);
                    shared.squares(tile % THREADS, (int)points.n_features, norms);
                } else {
                    tile_norms<NORM>(shared, rows, TileSource{points, {clusters.members, nullptr}, run + tile, stop}, (real)p, norms);
                }
                if (NORM == SQUARED && finish == ROOT) {
#pragma unroll
                    for (int at = 0; at < SHARE * SHARE; ++at) norms[at / SHARE][at % SHARE] = sqrt(norms[at / SHARE][at % SHARE]);
                }
                const int count = length - tile - share_column();
#pragma unroll
                for (int i = 0; i < SHARE; ++i) {
                    real four = norms[i][0];
#pragma unroll
                    for (int j = 1; j < SHARE; ++j)
                        if (j < count) four += norms[i][j];
                    if (count > 0) sums[i] += four;
                }
            }
#pragma unroll
            for (int i = 0; i < SHARE; ++i) {
                for (int half = TILE / SHARE / 2; half; half /= 2) sums[i] += __shfl_xor_sync(WHOLE_WARP, sums[i], half);
                if (slot == i) own = sums[i];
            }
            if (!keeps) continue;
            const double total = window.totals[mine] + own;
            const bool is_last = run + RUN >= stop;
            window.totals[mine] = is_last ? 0 : total;
            if (is_last && !(visits.skipped && visits.skipped[mine] == group * visits.span + cluster))
                window.least[mine] = smaller(window.least[mine], total / (double)(stop - starts[cluster]));
        }
    }
}

KERNEL_OF_BLOCKS(sizeof(real) == 8 ? 1 : 2)
least_mean_distances(Points points, i64 finish, double p, Clusters clusters, Visits visits, const i64* tile_ends, i64 n_groups, Window window) {
    __shared__ Staged staged;
    visit_clusters<false>(staged, points, finish, p, clusters, visits, tile_ends, n_groups, window);
}

// The same for NORM = SQUARED and up to DEPTH features.
KERNEL_OF_BLOCKS(sizeof(real) == 8 ? 1 : 2)
least_mean_distances_resident(Points points, i64 finish, double p, Clusters clusters, Visits visits, const i64* tile_ends, i64 n_groups, Window window) {
    __shared__ Resident resident;
    visit_clusters<true>(resident, points, finish, p, clusters, visits, tile_ends, n_groups, window);
}
