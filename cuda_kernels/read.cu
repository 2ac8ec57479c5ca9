// Passes over every element of Points. Bound by memory.
#include "common.cuh"

// A thread per element.
KERNEL read_rows(Points points, real* out) {
    const i64 d = points.n_features;
    for (i64 i = thread_index(); i < points.n_rows * d; i += thread_count())
        out[i] = d == 1 ? points(i, 0) : points(i / d, i % d);
}

DEVICE i64 magnitude_bits(float value) { return __float_as_int(value) & 0x7fffffff; }
DEVICE i64 magnitude_bits(double value) { return __double_as_longlong(value) & 0x7fffffffffffffff; }

// found[0] takes the largest magnitude's bits, and found[1] the complement of the smallest above
// zero. Both are maxima that start from zero.
KERNEL magnitudes(Points points, u64* found) {
    const i64 d = points.n_features;
    u64 largest = 0, smallest = 0;
    for (i64 i = thread_index(); i < points.n_rows * d; i += thread_count()) {
        const u64 bits = magnitude_bits(d == 1 ? points(i, 0) : points(i / d, i % d));
        largest = larger(largest, bits);
        smallest = larger(smallest, bits ? ~bits : 0);
    }
    largest = warp_max(largest), smallest = warp_max(smallest);
    if (lane() == 0) atomicMax(found, largest), atomicMax(found + 1, smallest);
}

// A thread per row, since its sums run in feature order. For REAL = double.
KERNEL row_norms(Points points, i64 centred, double* norms) {
    const i64 d = points.n_features;
    for (i64 row = thread_index(); row < points.n_rows; row += thread_count()) {
        double shift = 0, reach = 0, total = 0;
        if (centred) {
            const double origin = points(row, 0);
            for (i64 f = 0; f < d; ++f) shift += points(row, f) - origin;
            shift = origin + shift / d;
        }
        for (i64 f = 0; f < d; ++f) reach = larger(reach, fabs(points(row, f) - shift));
        const bool usable = reach > 1e-300;
        const double inverse = usable ? 1 / reach : 0;
        for (i64 f = 0; f < d; ++f) {
            const double value = (points(row, f) - shift) * inverse;
            total = fma(value, value, total);
        }
        norms[2 * row] = shift;
        norms[2 * row + 1] = usable ? inverse / sqrt(total) : 0;
    }
}
