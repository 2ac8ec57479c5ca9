// A table of distances under the compile-time NORM: a block per tile (see tiles.cuh).
// With few features, writing the table is the limit.
#include "tiles.cuh"

KERNEL distances(Points rows, Points columns, i64 finish, double parameter, real* out) {
    __shared__ Staged staged;
    const i64 n = rows.n_rows, m = columns.n_rows, across = (m + TILE - 1) / TILE;
    const TileSource x{rows, {}, blockIdx.x / across * TILE, n}, y{columns, {}, blockIdx.x % across * TILE, m};
    real total[SHARE][SHARE] = {};
    tile_norms<NORM>(staged, x, y, (real)parameter, total);
#pragma unroll
    for (int i = 0; i < SHARE; ++i)
#pragma unroll
        for (int j = 0; j < SHARE; ++j) {
            const i64 row = x.first + share_row() + i, column = y.first + share_column() + j;
            if (row < n && column < m) out[row * m + column] = finished(total[i][j], finish, (real)parameter);
        }
}
