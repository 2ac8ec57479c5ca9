// Rounding rows to integer codes. A warp per row; bound by memory.
#include "quantised.cuh"

// Vector i of `codes` becomes row order[i], or row i if there is no order. Past the end of the
// rows, the last vector repeats.
KERNEL_OF_BLOCKS(4) quantise(Points points, const i64* order, Rule rule, Codes codes) {
    for (i64 i = thread_index() / 32; i < codes.n_vectors; i += thread_count() / 32) {
        const i64 place = smaller(i, points.n_rows - 1), row = order ? order[place] : place;
        const int d = (int)points.n_features;
        signed char* bytes = reinterpret_cast<signed char*>(codes.start(i));
        const auto byte = [&](int f, int plane) {
            const int at = rule.planes == 2 ? f / 8 * 16 + plane * 8 + f % 8 : f;
            return bytes + at / CHUNK * codes.stride() * 16 + at % CHUNK;
        };
        if (points.plain()) {  // without a branch in each read, the loads are in flight together
            const real* x = static_cast<const real*>(points.data) + row * points.row_step;
            quantise_vector([&](int f) { return x[f * points.feature_step]; }, byte, d, rule, codes, i);
        } else {
            quantise_vector([&](int f) { return points(row, f); }, byte, d, rule, codes, i);
        }
    }
}
