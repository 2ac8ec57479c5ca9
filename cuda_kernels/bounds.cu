// Keeping bounds true as centres move. Bound by memory: 20 bytes a row in float32.
#include "bounds.cuh"

// Bound each centre's move, and update the copy, whose rows are `stride` apart. A warp per centre.
// As the first kernel of a pass, it also empties the pass's lists.
KERNEL follow_centres(const real* centres, i64 k, i64 d, const Margins* margins, real* copy, i64 stride,
                      real* drifts, i64* lengths, i64 n_lengths) {
    for (i64 i = thread_index(); i < n_lengths; i += thread_count()) lengths[i] = 0;
    const i64 j = thread_index() / 32;
    if (j >= k) return;
    real total = 0;
    for (i64 f = lane(); f < d; f += 32) {
        const real step = centres[j * d + f] - copy[j * stride + f];
        total = fma(step, step, total);
        copy[j * stride + f] = centres[j * d + f];
    }
    total = warp_sum(total);
    if (lane() == 0) drifts[j] = margins->upper_bound(total);
}

// A thread per row.
KERNEL list_doubtful(Bounds bounds, i64 n, RowList doubtful) {
    const real largest = bounds.largest_drift();
    for (i64 row = thread_index(); row - lane() < n; row += thread_count())
        doubtful.append_if(row < n && bounds.loosen(row, largest), row);
}
