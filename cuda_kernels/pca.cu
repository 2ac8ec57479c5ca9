// The products behind principal components, on the tiles of tiles.cuh: thread (y, x) keeps 4 x 4 sums,
// each one chain of FMAs. Rows are centred as they are staged. Arithmetic is the limit.
#include "sums.cuh"
#include "tiles.cuh"

constexpr int BLOCK = 1024;  // as in backends/families/pca.py

using Side = Share[DEPTH][TILE / SHARE + 1];

DEVICE void add_products(const Staged& staged, int depth, real (&total)[SHARE][SHARE]) {
    for (int term = 0; term < depth; ++term) {
        const Share x = staged.rows[term][share_row() / SHARE], y = staged.columns[term][share_column() / SHARE];
#pragma unroll
        for (int i = 0; i < SHARE; ++i)
#pragma unroll
            for (int j = 0; j < SHARE; ++j) total[i][j] = fma(x.at[i], y.at[j], total[i][j]);
    }
}

// TILE features from `first` on, of DEPTH rows from `start` on. Features past the last are zero.
DEVICE void stage_features(Side& to, const Points& points, const real* origin, i64 start, i64 first) {
    const i64 d = points.n_features, row = smaller(start + share_row() / SHARE, points.n_rows - 1);
    const i64 f = first + share_column();
    Share values;
    points.read(values.at, [&](int j) { return Cell{row, smaller(f + j, d - 1)}; });
#pragma unroll
    for (int j = 0; j < SHARE; ++j) values.at[j] = (f + j < d ? values.at[j] : real(0)) - origin[smaller(f + j, d)];
    to[share_row() / SHARE][share_column() / SHARE] = values;
}

// A block for one tile of the table and one BLOCK of rows. Tiles of the same rows are neighbours in
// the grid, so they share them through the second-level cache. Those above the diagonal leave at once.
KERNEL_OF_BLOCKS(2) scatter(Points points, const real* origin, Sums sums) {
    __shared__ Staged staged;
    const i64 size = points.n_features + 1, side = (size + TILE - 1) / TILE;
    const i64 g0 = blockIdx.x % side * TILE, f0 = blockIdx.x / side % side * TILE;
    const i64 first = blockIdx.x / side / side * BLOCK, end = smaller(first + BLOCK, points.n_rows);
    if (g0 > f0) return;
    real total[SHARE][SHARE] = {};
    for (i64 start = first; start < end; start += DEPTH) {
        __syncthreads();  // the previous rows have been read
        stage_features(staged.rows, points, origin, start, f0);
        stage_features(staged.columns, points, origin, start, g0);
        __syncthreads();
        add_products(staged, (int)smaller<i64>(DEPTH, end - start), total);
    }
#pragma unroll
    for (int i = 0; i < SHARE; ++i)
#pragma unroll
        for (int j = 0; j < SHARE; ++j) {
            const i64 f = f0 + share_row() + i, g = g0 + share_column() + j;
            if (f < size && g <= f) sums.deposit(g, total[i][j], -1, (int)f);
        }
}

// A block for each tile of the result.
KERNEL_OF_BLOCKS(2) project(Points points, const real* origin, const real* matrix, const real* offset, i64 k, real* out) {
    __shared__ Staged staged;
    const i64 d = points.n_features, across = (k + TILE - 1) / TILE;
    const i64 row = blockIdx.x / across * TILE + share_row(), column = blockIdx.x % across * TILE + share_column();
    real total[SHARE][SHARE] = {};
    for (i64 start = 0; start < d; start += DEPTH) {
        const i64 f = smaller<i64>(start + threadIdx.x % DEPTH, d - 1), line = smaller<i64>(start + threadIdx.x / DEPTH, d - 1);
        Share values, factors;
        points.read(values.at, [&](int i) { return Cell{smaller(row + i, points.n_rows - 1), f}; });
#pragma unroll
        for (int i = 0; i < SHARE; ++i) {
            values.at[i] -= origin[f];
            factors.at[i] = matrix[line * k + smaller(column + i, k - 1)];
        }
        __syncthreads();  // the previous features have been read
        staged.rows[threadIdx.x % DEPTH][threadIdx.x / DEPTH] = values;
        staged.columns[threadIdx.x / DEPTH][threadIdx.x % DEPTH] = factors;
        __syncthreads();
        add_products(staged, (int)smaller<i64>(DEPTH, d - start), total);
    }
#pragma unroll
    for (int i = 0; i < SHARE; ++i)
#pragma unroll
        for (int j = 0; j < SHARE; ++j)
            if (row + i < points.n_rows && column + j < k) out[(row + i) * k + column + j] = total[i][j] + offset[column + j];
}
