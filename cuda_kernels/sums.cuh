// Adding rows to a table of fixed-point sums (records.SumGrid). Integer atomics commute, so the
// order of threads never shows.
#pragma once
#include "common.cuh"

struct Sums {
    i64* table;             // segment, limb, column
    const double* weights;  // or null
    i64 size, limbs, columns, low, width;
    i64 in_shared;  // each block adds to its own copy of the table first

    // Every thread of the block calls open and close.
    DEVICE void open() const {
        if (!in_shared) return;
        for (int i = threadIdx.x; i < size; i += THREADS) dynamic_shared<i64>()[i] = 0;
        __syncthreads();
    }

    DEVICE void close() const {
        if (!in_shared) return;
        __syncthreads();
        for (int i = threadIdx.x; i < size; i += THREADS)
            if (const i64 sum = dynamic_shared<i64>()[i]) atomic_add(table + i, sum);
    }

    // Shared memory adds 64 bits only by a loop that every collision restarts, and rows of one
    // cluster always collide. So the halves are added apart: whoever overflows the low one carries.
    DEVICE void add(i64 at, i64 digit) const {
        if (!in_shared) return atomic_add(table + at, digit);
        unsigned* halves = dynamic_shared<unsigned>() + 2 * (int)at;
        const unsigned bottom = (unsigned)digit, carry = atomicAdd(halves, bottom) + bottom < bottom;
        atomicAdd(halves + 1, (unsigned)(digit >> 32) + carry);
    }

    // Move one feature of a row between segments; -1 is none. The weight is the feature with value 1.
    DEVICE void move(i64 row, i64 column, double value, int from, int to) const {
        if (weights) {  // the rounded product and its error are the exact product
            const double product = value * weights[row];
            deposit(column, fma(value, weights[row], -product), from, to);
            value = product;
        }
        deposit(column, value, from, to);
    }

    DEVICE void deposit(i64 column, double value, int from, int to) const {
        for (i64 limb = limbs - 1; limb >= 0 && value != 0; --limb) {
            // Adding 1.5 * 2^(unit + 52) rounds to the limb's unit, and leaves the digit in the low bits.
            const i64 rounder = (low + limb * width + 52 + 1023) << 52 | 1ll << 51;
            const double shifted = value + __longlong_as_double(rounder);
            const i64 digit = __double_as_longlong(shifted) - rounder;
            if (!digit) continue;
            value -= shifted - __longlong_as_double(rounder);
            if (to >= 0) add((to * limbs + limb) * columns + column, digit);
            if (from >= 0) add((from * limbs + limb) * columns + column, -digit);
        }
    }
};

// Every lane of a warp calls use(value(i)) for the i below `count` in rising order, leaving out zeros.
// The lanes share the reads, and have four each in flight.
template <class Value, class Use>
DEVICE void for_each_in_order(i64 count, Value value, Use use) {
    for (i64 first = 0; first < count; first += 4 * 32) {
        double own[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) own[i] = first + 32 * i + lane() < count ? value(first + 32 * i + lane()) : 0;
#pragma unroll
        for (int i = 0; i < 4; ++i)
            for (unsigned left = __ballot_sync(WHOLE_WARP, own[i] != 0); left; left &= left - 1)
                use(__shfl_sync(WHOLE_WARP, own[i], __ffs(left) - 1));
    }
}
