// The value of every pair of clusters, a band of the table's rows at a time.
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

// totals[i - first, x]: member x against the members of cluster i, for the members of later clusters.
// A block takes one cluster and 256 members, which it reads by feature; the cluster's are broadcast.
KERNEL member_totals(const double* rows, const double* by_feature, const double* weights, const i64* ends, i64 n,
                     i64 d, i64 first, i64 link, double p, double* totals) {
    const i64 across = (n + THREADS - 1) / THREADS, i = first + blockIdx.x / across;
    const i64 x = blockIdx.x % across * THREADS + threadIdx.x, end = ends[i];
    if (x < end || x >= n) return;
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
            const double norm = NORM == MINKOWSKI ? norm_between<NORM>(rows + x * d, rows + (y + j) * d, (int)d, p) : norms[j];
            total = link == AVERAGE ? fma(NORM == SQUARED ? sqrt(norm) : norm, weights[y + j], total) : fmax(total, norm);
        }
    }
    totals[(i - first) * n + x] = link == AVERAGE ? total * weights[x] : total;
}

// One thread for each pair. `out` starts at the band's first entry of the condensed matrix.
KERNEL pair_values(Clusters clusters, const double* totals, const i64* ends, i64 n, i64 m, i64 first, i64 count,
                   i64 link, double* out) {
    for (i64 at = thread_index(); at < count * m; at += thread_count()) {
        const i64 i = first + at / m, j = at % m;
        if (j <= i) continue;
        double value = 0;
        for (i64 x = ends[j - 1]; x < ends[j]; ++x) {
            const double term = totals[(i - first) * n + x];
            value = link == AVERAGE ? value + term : fmax(value, term);
        }
        if (link == AVERAGE) value /= clusters.sizes[i] * clusters.sizes[j];
        if (link == WARD) value *= ward_factor(clusters.sizes[i], clusters.sizes[j]);
        if (link == MEAN_SQUARE) value += clusters.spreads[j] + clusters.spreads[i];
        out[(i * (2 * m - i - 1) - first * (2 * m - first - 1)) / 2 + j - i - 1] = value;
    }
}
