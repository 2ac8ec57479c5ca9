// Mean distances from rows to clusters, under the compile-time NORM.
//
// A block takes 64 rows that visit one cluster through its members (see tiles.cuh). The
// order of the sums is that of families/mean_distances.py: the 16 threads across a tile are its slots.
// So float64 enters once per 512 members, and arithmetic in the working precision is the limit.
#include "tiles.cuh"

constexpr int RUN = 512;

struct RowsByCluster { i64 *rows, *starts; };

// A launch adds the runs that start `from` to `to` members into their cluster. `out` holds each
// visiting row's sum so far, and after its cluster's last run, the mean.
struct Window {
    i64 from, to;
    double* out;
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

// Cluster c has the blocks from tile_ends[c - 1] to tile_ends[c]. `shared` is Resident or Staged.
template <bool RESIDENT, class Shared>
DEVICE void visit_cluster(Shared& shared, const Points& points, i64 finish, double p, const RowsByCluster& members, const RowsByCluster& visitors,
                           const i64* tile_ends, i64 k, const Window& window) {
    i64 cluster = 0;
    for (i64 end = k; cluster < end;) {
        const i64 middle = (cluster + end) / 2;
        if (tile_ends[middle] <= blockIdx.x) cluster = middle + 1;
        else end = middle;
    }
    if (cluster == k) return;
    const i64 first = visitors.starts[cluster] + (blockIdx.x - (cluster ? tile_ends[cluster - 1] : 0)) * TILE;
    const TileSource rows{points, {visitors.rows, nullptr}, first, visitors.starts[cluster + 1]};
    if constexpr (RESIDENT) rows.stage(shared.rows, 0);
    // Of the threads that share four rows, each of the first four keeps one row's result.
    const int slot = share_column() / SHARE;
    const i64 mine = first + share_row() + slot;
    const bool keeps = slot < SHARE && mine < rows.count;
    const i64 start = members.starts[cluster], stop = members.starts[cluster + 1];
    for (i64 run = start + window.from; run < smaller(stop, start + window.to); run += RUN) {
        const int length = (int)smaller<i64>(RUN, stop - run);
        real sums[SHARE] = {}, own = 0;
        for (int tile = 0; tile < length; tile += TILE) {
            real norms[SHARE][SHARE] = {};
            if constexpr (RESIDENT) {
                if (tile % THREADS == 0) shared.stage_members(points, members.rows[run + smaller<int>(tile + threadIdx.x, length - 1)]);
                shared.squares(tile % THREADS, (int)points.n_features, norms);
            } else {
                tile_norms<NORM>(shared, rows, TileSource{points, {members.rows, nullptr}, run + tile, stop}, (real)p, norms);
            }
            if (NORM == SQUARED && finish == ROOT) {
#pragma unroll
                for (int at = 0; at < SHARE * SHARE; ++at) norms[at / SHARE][at % SHARE] = sqrt(norms[at / SHARE][at % SHARE]);
            }
            if (NORM == SQUARED && finish == ARC) {
#pragma unroll
                for (int at = 0; at < SHARE * SHARE; ++at) norms[at / SHARE][at % SHARE] = our_arc(norms[at / SHARE][at % SHARE]);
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
        const double total = window.out[mine] + own;
        window.out[mine] = run + RUN >= stop ? total / (double)(stop - start) : total;
    }
}

KERNEL_OF_BLOCKS(sizeof(real) == 8 ? 1 : 2)
mean_distances(Points points, i64 finish, double p, RowsByCluster members, RowsByCluster visitors, const i64* tile_ends, i64 k, Window window) {
    __shared__ Staged staged;
    visit_cluster<false>(staged, points, finish, p, members, visitors, tile_ends, k, window);
}

// The same for NORM = SQUARED and up to DEPTH features.
KERNEL_OF_BLOCKS(sizeof(real) == 8 ? 1 : 2)
mean_distances_resident(Points points, i64 finish, double p, RowsByCluster members, RowsByCluster visitors, const i64* tile_ends, i64 k, Window window) {
    __shared__ Resident resident;
    visit_cluster<true>(resident, points, finish, p, members, visitors, tile_ends, k, window);
}
