// Drawing and pricing candidate centres: the twins of backends/cpu/kmeans.py. All are bound by memory.
#include "common.cuh"

// A thread per run of `run` rows: the running sums of weight times value within it, and its total.
// Threads read far apart, but each uses every byte of the lines that it loads.
KERNEL sum_within_runs(const real* __restrict__ values, const double* __restrict__ weights, i64 n, i64 run,
                       double* __restrict__ sums, double* totals) {
    const i64 first = thread_index() * run, last = smaller(first + run, n);
    if (first >= n) return;
    double total = 0;
#pragma unroll 8
    for (i64 i = first; i < last; ++i) sums[i] = total += weights[i] * values[i];
    totals[thread_index()] = total;
}

// One thread, since the order of the additions is part of the result: the sum before each run.
KERNEL sum_across_runs(const double* __restrict__ totals, i64 n_runs, double* __restrict__ offsets) {
    if (thread_index()) return;
    double total = 0;
#pragma unroll 8
    for (i64 i = 0; i < n_runs; ++i) offsets[i] = total, total += totals[i];
}

// A thread per row.
KERNEL add_run_offsets(const double* offsets, i64 n, i64 run, double* sums) {
    for (i64 i = thread_index(); i < n; i += thread_count()) sums[i] += offsets[i / run];
}

// Each candidate's cost, from its row of the table, which `parts` blocks share.
KERNEL capped_sums(const real* table, i64 n, i64 parts, const real* caps, const double* scales, double limit,
                   i64* costs) {
    const i64 row = blockIdx.x / parts;
    i64 total = 0;
    for (i64 i = blockIdx.x % parts * THREADS + threadIdx.x; i < n; i += parts * THREADS)
        total += (i64)smaller(smaller(table[row * n + i], caps[i]) * scales[i], limit);
    total = warp_sum(total);
    if (total && lane() == 0) atomic_add(costs + row, total);
}

// The twin of families/kmeans.Seeds.
struct Seeds {
    i64* chosen;
    real* closest;
    i64* end;
};

// Make the cheapest of `trials` candidates seed number `seed`. A thread per row; each finds the
// cheapest for itself. The first thread may lower `end` while others read it, but only to a value
// that gives them the same verdict.
KERNEL take_cheapest(Seeds seeds, i64 seed, const i64* candidates, i64 trials, const i64* costs, const real* table,
                     i64 n, const double* cost_before, double stale_cost) {
    if (seed >= *seeds.end) return;
    if (*cost_before == 0) {
        if (thread_index() == 0) *seeds.end = seed;
        return;
    }
    i64 best = 0;
    for (i64 trial = 1; trial < trials; ++trial) best = costs[trial] < costs[best] ? trial : best;
    for (i64 i = thread_index(); i < n; i += thread_count())
        seeds.closest[i] = smaller(seeds.closest[i], table[best * n + i]);
    if (thread_index()) return;
    seeds.chosen[seed] = candidates[best];
    if ((double)costs[best] < stale_cost) *seeds.end = seed + 1;
}
