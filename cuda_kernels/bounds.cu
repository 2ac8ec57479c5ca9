// Keeping bounds true as centres move. Bound by memory: 20 bytes a row in float32.
#include "bounds.cuh"

// Bound each centre's move, and update the copy, whose rows are `stride` apart. A warp per centre.
KERNEL follow_centres(const real* centres, i64 k, i64 d, const Margins* margins, real* copy, i64 stride,
                      real* drifts, double* largest_drift) {
    const i64 j = thread_index() / 32;
    if (j >= k) return;
    real total = 0;
    for (i64 f = lane(); f < d; f += 32) {
        const real step = centres[j * d + f] - copy[j * stride + f];
        total = fma(step, step, total);
        copy[j * stride + f] = centres[j * d + f];
    }
    total = warp_sum(total);
    if (lane() == 0) atomic_max(largest_drift, drifts[j] = margins->upper_bound(total));
}

// A thread per row.
KERNEL list_doubtful(Bounds bounds, i64 n, RowList doubtful) {
    for (i64 row = thread_index(); row - lane() < n; row += thread_count())
        doubtful.append_if(row < n && bounds.loosen(row), row);
}
