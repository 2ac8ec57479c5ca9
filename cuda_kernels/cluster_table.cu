// Rows of the table of all pairs of clusters.
//
// Members are listed cluster by cluster, and `ends` holds where each cluster's run stops.
// `member_totals` does the arithmetic, which is the limit; `pair_values` adds up its results.
#include "linkage.cuh"

// One thread for each cluster.
KERNEL list_members(Clusters clusters, Members members, const i64* ends, i64 m, i64* listed) {
    for (i64 i = thread_index(); i < m; i += thread_count()) {
        i64 at = i ? ends[i - 1] : 0;
        for (int member = clusters.first[i]; member >= 0; member = members.following[member]) listed[at++] = member;
    }
}

struct Listed {
    const double *rows, *by_feature, *weights;
    const i64* ends;
    i64 n, d;
};

// totals[r, x - skipped]: member x, from `start` to `stop`, against the members of cluster chosen[r].
// A block takes one cluster and 256 members, which it reads by feature; the cluster's are broadcast.
KERNEL_OF_BLOCKS(2) member_totals(Listed listed, const i64* chosen, i64 skipped, i64 start, i64 stop, i64 link, double p,
                                  double* totals) {
    const auto [rows, by_feature, weights, ends, n, d] = listed;
    const i64 across = (stop - start + THREADS - 1) / THREADS, r = blockIdx.x / across, i = chosen[r];
    const i64 x = start + blockIdx.x % across * THREADS + threadIdx.x, end = ends[i];
    if (x >= stop) return;
    double total = 0;
    for (i64 y = i ? ends[i - 1] : 0; y < end; y += SHARE) {
        double norms[SHARE] = {};
        if (NORM != MINKOWSKI)
            for (i64 f = 0; f < d; ++f) {
                const double own = by_feature[f * n + x];
#pragma unroll
                for (int j = 0; j < SHARE; ++j)
                    norms[j] = add_term<NORM>(norms[j], own - rows[smaller(y + j, end - 1) * d + f]);
            }
#pragma unroll
        for (int j = 0; j < SHARE; ++j) {
            if (y + j >= end) break;
            const double norm = NORM == MINKOWSKI ? norm_between<NORM, 1>(rows + x * d, rows + (y + j) * d, (int)d, p) : norms[j];
            total = link == AVERAGE ? fma(length_of(norm, p), weights[y + j], total) : fmax(total, norm);
        }
    }
    totals[r * (n - skipped) + x - skipped] = link == AVERAGE ? total * weights[x] : total;
}

// One thread for each entry of `out`, whose columns are the clusters from `first` on.
KERNEL pair_values(Clusters clusters, const double* totals, const i64* ends, i64 m, const i64* chosen, i64 count,
                   i64 first, i64 link, double* out) {
    const i64 skipped = first ? ends[first - 1] : 0, width = ends[m - 1] - skipped;
    for (i64 at = thread_index(); at < count * (m - first); at += thread_count()) {
        const i64 r = at / (m - first), i = chosen[r], j = first + at % (m - first);
        double value = 0;
        for (i64 x = j ? ends[j - 1] : 0; x < ends[j]; ++x) {
            const double term = totals[r * width + x - skipped];
            value = link == AVERAGE ? value + term : fmax(value, term);
        }
        if (link == AVERAGE) value /= clusters.sizes[i] * clusters.sizes[j];
        if (link == WARD) value *= ward_weight(clusters.sizes[i], clusters.sizes[j]);
        if (link == MEAN_SQUARE) value += clusters.spreads[j] + clusters.spreads[i];
        out[at] = value;
    }
}
