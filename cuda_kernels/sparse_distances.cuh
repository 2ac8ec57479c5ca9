// The arithmetic of backends/sparse_distances.py, step for step as in cpu/sparse_distances.py.
#pragma once
#include "graph.cuh"
#include "tiles.cuh"

constexpr double CANCELS = 1.0 / 64;
constexpr int PAST = 0x7fffffff;  // the column that stands for the end of a row

struct SizedRows {
    const i64* indptr;
    const int* indices;
    const double *values, *sizes;
};

// Python passes the real numbers of a struct as their bits.
struct SparseMeasure {
    i64 norm, finish;
    double parameter;
    i64 is_unit, is_narrow;
    double shrink, tiny;

    DEVICE double add_term(double total, double t) const {
        return norm == SQUARED ? fma(t, t, total) : norm == MANHATTAN ? total + fabs(t) : fmax(total, fabs(t));
    }

    DEVICE double add_overlap(double overlap, double x, double y) const {
        return norm == SQUARED ? fma(x, y, overlap) : overlap + fmax(fmin(fabs(x), x > 0 ? y : -y), 0.0);
    }

    // A norm, finished and rounded to the working precision.
    DEVICE double value(double of) const {
        const double done = finished(of, finish, parameter);
        return is_narrow ? (double)(float)done : done;
    }
};

struct SparseRow {
    const int* columns;
    const double* values;
    int length;
    double size;

    DEVICE SparseRow(const SizedRows& rows, i64 i)
        : columns(rows.indices + rows.indptr[i]), values(rows.values + rows.indptr[i]),
          length((int)(rows.indptr[i + 1] - rows.indptr[i])), size(rows.sizes[i]) {}
};

// Calls term(difference) for the columns of either row, in order.
template <class Term>
DEVICE void for_each_difference(const SparseRow& x, const SparseRow& y, Term term) {
    for (int a = 0, b = 0; a < x.length || b < y.length;) {
        const int f = a < x.length ? x.columns[a] : PAST, g = b < y.length ? y.columns[b] : PAST;
        term((f <= g ? x.values[a] : 0.0) - (g <= f ? y.values[b] : 0.0));
        a += f <= g, b += g <= f;
    }
}

DEVICE double pair_distance(const SparseRow& x, const SparseRow& y, double overlap, const SparseMeasure& how) {
    const double sizes = x.size + y.size;
    double norm = sizes - overlap * 2;
    if (how.norm > MANHATTAN || norm < sizes * CANCELS) {
        norm = 0;
        for_each_difference(x, y, [&](double t) { norm = how.add_term(norm, t); });
    }
    if (how.norm == MINKOWSKI && norm > 0) {
        double powers = 0;
        for_each_difference(x, y, [&](double t) {
            if (t != 0) powers += our_exp(our_log(fabs(t) / norm) * how.parameter);
        });
        norm *= our_exp(our_log(powers) / how.parameter);
    }
    return how.value(norm);
}

// The second row is bisected, so it may be far longer.
DEVICE double pair_overlap(const SparseRow& x, const SparseRow& y, const SparseMeasure& how) {
    double overlap = 0;
    for (int entry = 0, at = 0; entry < x.length; ++entry) {
        for (int above = y.length; at < above;) {
            const int middle = at + (above - at) / 2;
            if (y.columns[middle] < x.columns[entry]) at = middle + 1;
            else above = middle;
        }
        if (at < y.length && y.columns[at] == x.columns[entry]) overlap = how.add_overlap(overlap, x.values[entry], y.values[at]);
    }
    return overlap;
}

// The whole block adds the overlaps of x with the indexed rows. It returns how many postings it met.
DEVICE i64 add_overlaps(const SparseRow& x, const Graph& postings, const SparseMeasure& how, double* overlaps) {
    i64 met = 0;
    for (int entry = 0; entry < x.length; ++entry) {
        const i64 start = postings.indptr[x.columns[entry]], stop = postings.indptr[x.columns[entry] + 1];
        for (i64 at = start + threadIdx.x; at < stop; at += THREADS) {
            double& overlap = overlaps[postings.indices[at]];
            overlap = how.add_overlap(overlap, x.values[entry], postings.weights[at]);
        }
        met += stop - start;
        __syncthreads();  // the rows of one column differ, but columns must take turns
    }
    return met;
}
