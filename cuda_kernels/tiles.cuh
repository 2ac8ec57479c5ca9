// The defining distance between a tile of rows and a tile of columns.
//
// A block stages DEPTH features of 64 rows and 64 columns in shared memory. Thread (y, x) of a
// 16 x 16 grid adds up rows 4y..4y+3 against columns 4x..4x+3, each pair in feature order. That is
// 32 operations for every 8 values read from shared memory, so arithmetic is the limit.
#pragma once
#include "elementary.cuh"

constexpr int TILE = 64, SHARE = 4, DEPTH = 16;

enum Norm { SQUARED, MANHATTAN, CHEBYSHEV, MINKOWSKI };  // as in records.py
enum Finish { NONE, ROOT, HALF, GAUSSIAN, ARC };

struct __align__(16) Share { real at[SHARE]; };

// One spare Share a feature spreads the transposing stores over the banks.
struct Staged { Share rows[DEPTH][TILE / SHARE + 1], columns[DEPTH][TILE / SHARE + 1]; };

// Entries `first` on of a list of `count` rows. Past the end, the last row repeats.
struct TileSource {
    const Points& points;
    RowList list;
    i64 first, count;

    DEVICE i64 row(int i) const { return list[smaller(first + i, count - 1)]; }

    DEVICE void stage(Share (&to)[DEPTH][TILE / SHARE + 1], i64 start) const {
        const int f = threadIdx.x % DEPTH;
        if (start + f >= points.n_features) return;
        Share values;
        points.read(values.at, [&](int i) { return Cell{row(threadIdx.x / DEPTH * SHARE + i), start + f}; });
        to[f][threadIdx.x / DEPTH] = values;
    }
};

DEVICE int share_row() { return threadIdx.x / (TILE / SHARE) * SHARE; }
DEVICE int share_column() { return threadIdx.x % (TILE / SHARE) * SHARE; }

// Calls term(i, j, difference) for each feature in order. The whole block must call this.
template <class Term>
DEVICE void for_each_difference(Staged& staged, const TileSource& rows, const TileSource& columns, Term term) {
    const i64 d = rows.points.n_features;
    for (i64 start = 0; start < d; start += DEPTH) {
        __syncthreads();  // the previous features have been read
        rows.stage(staged.rows, start);
        columns.stage(staged.columns, start);
        __syncthreads();  // these are staged
        const int depth = (int)smaller<i64>(DEPTH, d - start);
        for (int f = 0; f < depth; ++f) {
            const Share x = staged.rows[f][share_row() / SHARE], y = staged.columns[f][share_column() / SHARE];
#pragma unroll
            for (int i = 0; i < SHARE; ++i)
#pragma unroll
                for (int j = 0; j < SHARE; ++j) term(i, j, x.at[i] - y.at[j]);
        }
    }
}

// This thread's share of the tile's norms, added to `total`, which starts at zero.
template <int NORM>
DEVICE void tile_norms(Staged& staged, const TileSource& rows, const TileSource& columns, real p,
                       real (&total)[SHARE][SHARE]) {
    for_each_difference(staged, rows, columns, [&](int i, int j, real t) {
        if (NORM == SQUARED) total[i][j] = fma(t, t, total[i][j]);
        else if (NORM == MANHATTAN) total[i][j] += fabs(t);
        else total[i][j] = fmax(total[i][j], fabs(t));
    });
    if constexpr (NORM == MINKOWSKI) {
        real powers[SHARE][SHARE] = {};
        for_each_difference(staged, rows, columns, [&](int i, int j, real t) {
            if (t != 0) powers[i][j] += our_exp(our_log(fabs(t) / total[i][j]) * p);
        });
#pragma unroll
        for (int i = 0; i < SHARE; ++i)
#pragma unroll
            for (int j = 0; j < SHARE; ++j)
                if (total[i][j] > 0) total[i][j] *= our_exp(our_log(powers[i][j]) / p);
    }
}

DEVICE real finished(real norm, i64 finish, real parameter) {
    if (finish == ROOT) return sqrt(norm);
    if (finish == HALF) return norm * real(0.5);
    if (finish == ARC) return our_arc(norm);
    return finish == GAUSSIAN ? our_exp(norm * -parameter) : norm;
}
