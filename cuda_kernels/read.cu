// Passes over every element of Points. Bound by memory.
#include "common.cuh"

constexpr int IN_FLIGHT = 4;  // loads for each thread: with one, the wait for memory is the limit

// Calls use(i, value) for each element, counted by rows.
template <class Use>
DEVICE void for_each_element(const Points& points, Use use) {
    const i64 d = points.n_features, size = points.n_rows * d;
    for (i64 first = thread_index(); first < size; first += IN_FLIGHT * thread_count()) {
        const auto index = [&](int i) { return smaller(first + i * thread_count(), size - 1); };
        real values[IN_FLIGHT];
        if (d == 1) points.read(values, [&](int i) { return Cell{index(i), 0}; });
        else points.read(values, [&](int i) { return Cell{index(i) / d, index(i) % d}; });
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            if (first + i * thread_count() < size) use(index(i), values[i]);
    }
}

KERNEL read_rows(Points points, real* out) {
    for_each_element(points, [&](i64 i, real value) { out[i] = value; });
}

DEVICE i64 magnitude_bits(float value) { return __float_as_int(value) & 0x7fffffff; }
DEVICE i64 magnitude_bits(double value) { return __double_as_longlong(value) & 0x7fffffffffffffff; }

// found[0] takes the largest magnitude's bits, and found[1] the complement of the smallest above
// zero. Both are maxima that start from zero.
KERNEL_OF_BLOCKS(4) magnitudes(Points points, u64* found) {
    u64 largest = 0, smallest = 0;
    for_each_element(points, [&](i64, real value) {
        const u64 bits = magnitude_bits(value);
        largest = larger(largest, bits);
        smallest = larger(smallest, bits ? ~bits : 0);
    });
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
