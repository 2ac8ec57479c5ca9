// Sparse rows against dense centres. backends/families/sparse_centres.py defines the arithmetic.
#include "sums.cuh"

struct Entries {
    const i64* indptr;
    const int* indices;
    const real* values;
    i64 n_rows;
};

// Centres by feature, and each one's sum of squares as high + low.
struct Packed {
    real* table;  // (n_features, k)
    double *high, *low;
    i64 k;
};

// A sum of squares that keeps the exact error of each addition.
struct Squares {
    double high = 0, low = 0;

    DEVICE void add(double value) {
        const double square = value * value, total = high + square;
        low += smaller(high, square) - (total - larger(high, square));
        high = total;
    }
};

// The defining squared distance to centre j, whose feature f is centre[f * step].
DEVICE double squared_distance(const Entries& rows, i64 row, const real* centre, i64 step, const Packed& packed, i64 j) {
    double inside = 0;
    Squares shared;
#pragma unroll 4
    for (i64 entry = rows.indptr[row], end = rows.indptr[row + 1]; entry < end; ++entry) {
        const double value = centre[rows.indices[entry] * step], difference = rows.values[entry] - value;
        inside = fma(difference, difference, inside);
        shared.add(value);
    }
    return inside + larger((packed.high[j] - shared.high) + (packed.low[j] - shared.low), 0.0);
}

// A warp per centre. Its lanes read 32 features, and all add those that are not zero, in order.
// Bound by the latency of that chain.
KERNEL sum_squares(const real* centres, i64 d, Packed packed) {
    const i64 j = thread_index() / 32;
    if (j >= packed.k) return;
    Squares total;
    for_each_in_order(d, [&](i64 f) { return (double)centres[j * d + f]; }, [&](double value) { total.add(value); });
    if (lane() == 0) packed.high[j] = total.high, packed.low[j] = total.low;
}

// A block per tile of 32 centres by 32 features, so that reads and writes both coalesce. Bound by memory.
KERNEL transpose_centres(const real* centres, i64 d, Packed packed) {
    __shared__ real tile[32][33];
    const i64 k = packed.k, across = (d + 31) / 32;
    for (i64 at = blockIdx.x; at < across * ((k + 31) / 32); at += gridDim.x) {
        const i64 j = at / across * 32, f = at % across * 32;
        for (int i = warp(); i < 32; i += WARPS)
            if (j + i < k && f + lane() < d) tile[i][lane()] = centres[(j + i) * d + f + lane()];
        __syncthreads();
        for (int i = warp(); i < 32; i += WARPS)
            if (f + i < d && j + lane() < k) packed.table[(f + i) * k + j + lane()] = tile[lane()][i];
        __syncthreads();
    }
}

// A thread per row. Bound by its scattered reads of the centre.
KERNEL own_distances(Entries rows, const real* centres, i64 d, Packed packed, const int* labels, real* out) {
    for (i64 row = thread_index(); row < rows.n_rows; row += thread_count())
        out[row] = (real)squared_distance(rows, row, centres + labels[row] * d, 1, packed, labels[row]);
}

// A run of `lanes` threads per row, across the centres, so that an entry reads one stretch of the
// table. Bound by those reads, or by float64 on a card that has little of it.
KERNEL nearest_two(Entries rows, Packed packed, i64 lanes, int* labels, real* best, real* second) {
    for (i64 first = thread_index() - lane(); first < rows.n_rows * lanes; first += thread_count()) {
        const i64 row = (first + lane()) / lanes, own = lane() % lanes;
        BestTwo<double> found;
        for (i64 j = own; j < packed.k && row < rows.n_rows; j += lanes)
            found.offer(squared_distance(rows, row, packed.table + j, packed.k, packed, j), (int)j);
        found.merge_lanes((int)lanes);
        if (own || row >= rows.n_rows) continue;
        labels[row] = found.index, best[row] = (real)found.best, second[row] = (real)found.second;
    }
}

enum Finish { NONE, ROOT, HALF };  // as in records.py

// A thread per row and centre, with the same bounds.
KERNEL centre_distances(Entries rows, Packed packed, i64 finish, real* out, i64 first_row, i64 row_step, i64 step) {
    for (i64 cell = thread_index(); cell < rows.n_rows * packed.k; cell += thread_count()) {
        const i64 row = cell / packed.k, j = cell % packed.k;
        const double square = squared_distance(rows, row, packed.table + j, packed.k, packed, j);
        out[(first_row + row) * row_step + j * step] = (real)(finish == ROOT ? sqrt(square) : finish == HALF ? square / 2 : square);
    }
}

// A warp looks at 32 labels, and then its lanes share each moved row's entries. Bound by atomics.
KERNEL move_rows(Entries rows, i64 d, const int* before, const int* after, Sums sums) {
    sums.open();
    for (i64 first = thread_index() - lane(); first < rows.n_rows; first += thread_count()) {
        const i64 own = first + lane();
        const int to = own < rows.n_rows ? after[own] : -1, from = own < rows.n_rows && before ? before[own] : -1;
        if (to != from) sums.move(own, d, 1, from, to);
        for (unsigned moved = __ballot_sync(WHOLE_WARP, to != from); moved; moved &= moved - 1) {
            const int i = __ffs(moved) - 1, old_label = __shfl_sync(WHOLE_WARP, from, i), label = __shfl_sync(WHOLE_WARP, to, i);
            for (i64 entry = rows.indptr[first + i] + lane(); entry < rows.indptr[first + i + 1]; entry += 32)
                sums.move(first + i, rows.indices[entry], rows.values[entry], old_label, label);
        }
    }
    sums.close();
}
