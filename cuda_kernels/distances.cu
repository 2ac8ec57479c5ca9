// A table of distances under the compile-time NORM: a block per tile (see tiles.cuh).
// With few features, writing the table is the limit.
#include "tiles.cuh"

KERNEL_OF_BLOCKS(NORM >= CHEBYSHEV && sizeof(real) == 8 ? 1 : 2)
distances(Points rows, Points columns, i64 finish, double parameter, real* out) {
    __shared__ Staged staged;
    const i64 n = rows.n_rows, m = columns.n_rows;
    const unsigned across = (m + TILE - 1) / TILE;
    const TileSource x{rows, {}, (i64)(blockIdx.x / across) * TILE, n}, y{columns, {}, (i64)(blockIdx.x % across) * TILE, m};
    const real p = (real)parameter;
    real total[SHARE][SHARE] = {};
    tile_norms<NORM>(staged, x, y, p, total);
    const i64 column = y.first + share_column();
#pragma unroll
    for (int i = 0; i < SHARE; ++i) {
        const i64 row = x.first + share_row() + i;
        if (row >= n || column >= m) return;
        Share values;
#pragma unroll
        for (int j = 0; j < SHARE; ++j) values.at[j] = finished(total[i][j], finish, p);
        real* to = out + row * m + column;
        if (m % SHARE == 0) {  // one aligned store
            *reinterpret_cast<Share*>(to) = values;
            continue;
        }
#pragma unroll
        for (int j = 0; j < SHARE; ++j)
            if (column + j < m) to[j] = values.at[j];
    }
}
