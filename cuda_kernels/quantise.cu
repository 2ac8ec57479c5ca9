// Rounding rows to integer codes. A warp per row; bound by memory.
#include "quantised.cuh"

// Vector i of `codes` becomes row order[i], or row i if there is no order. Past the end of the
// rows, the last vector repeats.
KERNEL_OF_BLOCKS(4) quantise(Points points, const i64* order, Rule rule, Codes codes) {
    for (i64 i = thread_index() / 32; i < codes.n_vectors; i += thread_count() / 32) {
        const i64 place = smaller(i, points.n_rows - 1), row = order ? order[place] : place;
        const int d = (int)points.n_features;
        if (points.plain()) {  // without a branch in each read, the loads are in flight together
            const real* x = static_cast<const real*>(points.data) + row * points.row_step;
            quantise_vector([&](int f) { return x[f * points.feature_step]; }, d, rule, codes, i);
        } else {
            quantise_vector([&](int f) { return points(row, f); }, d, rule, codes, i);
        }
    }
}
