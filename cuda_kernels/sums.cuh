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
    DEVICE i64* open() const {
        if (!in_shared) return table;
        i64* copy = dynamic_shared<i64>();
        for (int i = threadIdx.x; i < size; i += THREADS) copy[i] = 0;
        __syncthreads();
        return copy;
    }

    DEVICE void close(const i64* copy) const {
        if (!in_shared) return;
        __syncthreads();
        for (int i = threadIdx.x; i < size; i += THREADS)
            if (copy[i]) atomic_add(table + i, copy[i]);
    }

    // Move one feature of a row between segments; -1 is none. The weight is the feature with value 1.
    DEVICE void move(i64* open_table, i64 row, i64 column, double value, int from, int to) const {
        if (weights) {  // the rounded product and its error are the exact product
            const double product = value * weights[row];
            deposit(open_table + column, fma(value, weights[row], -product), from, to);
            value = product;
        }
        deposit(open_table + column, value, from, to);
    }

    DEVICE void deposit(i64* column, double value, int from, int to) const {
        for (i64 limb = limbs - 1; limb >= 0 && value != 0; --limb) {
            // Adding 1.5 * 2^(unit + 52) rounds to the limb's unit, and leaves the digit in the low bits.
            const i64 rounder = (low + limb * width + 52 + 1023) << 52 | 1ll << 51;
            const double shifted = value + __longlong_as_double(rounder);
            const i64 digit = __double_as_longlong(shifted) - rounder;
            if (!digit) continue;
            value -= shifted - __longlong_as_double(rounder);
            if (to >= 0) atomic_add(column + (to * limbs + limb) * columns, digit);
            if (from >= 0) atomic_add(column + (from * limbs + limb) * columns, -digit);
        }
    }
};
