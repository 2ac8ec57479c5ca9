// Bounds on distances from tensor-core products of rows rounded to half precision.
//
// A row x is packed as x^ = half(clamp((x - origin) * scale)), with subnormals zeroed. Clamping moves
// no two points apart, so in scaled units, with rho the measured length of a vector's rounding,
//
//     |x^ - c^| - rho_x - rho_c  <=  |x - c|  <=  |x^ - c^| + rho_x + rho_c,
//
// where the right side needs both to be unclamped. Tensor cores truncate as they accumulate: we take
// a product to be within d 2^-22 |x^||c^| of exact, which probe_products checks on each card. With
// the norms' rounding, |x^|^2 - 2 x^.c^ + |c^|^2 is then within epsilon (|x^|^2 + |c^|^2) of exact.
#pragma once
#include "common.cuh"

constexpr int SIDE = 128;    // a block multiplies SIDE rows by SIDE columns
constexpr int SLICE = 32;    // features staged at once; packed rows are a multiple of this long
constexpr int PITCH = SLICE + 8;  // 80 bytes: eight rows in a row then cover all banks
constexpr int RESIDENT = __CUDA_ARCH__ >= 800 ? 2 : 1;  // blocks; sm_75 has the shared memory for only one
constexpr float OUTWARD = 1.000002f;  // pays for a few float operations on a bound

struct __align__(16) Rounding {
    float square;  // |x^|^2
    float error;   // rho
    float upward;  // rho, or infinity if the row was clamped
    float base;    // |x^|^2 (1 - epsilon): a column's share of the lower bound
};

struct Packed {
    unsigned short* halves;
    Rounding* rounding;
    i64 n_rows, length;

    DEVICE float epsilon() const { return (length + 16) * 1.25f / (1 << 22); }
};

struct __align__(16) Slices { unsigned short at[2][2 * SIDE][PITCH]; };  // two stages: rows, then columns

// Eight warps, four down by two across, each hold 32 x 64 products: element e of products[m][n] is
// for row product_row(m, e) and column product_column(n, e) of the block's tile.
typedef float Products[2][8][4];
DEVICE int product_row(int m, int e) { return warp() / 2 * 32 + m * 16 + e / 2 * 8 + lane() / 4; }
DEVICE int product_column(int n, int e) { return warp() % 2 * 64 + n * 8 + lane() % 4 * 2 + e % 2; }

// Multiply the rows list[first : first + SIDE] by columns [start, stop), and call
// use(first_column, products) for each tile. Past either end the last vector repeats. One stage is
// multiplied while the next is copied. The whole block must call this. Columns are numbered in 32 bits,
// as labels and neighbours are: the products leave few registers.
template <class Use>
DEVICE void for_each_product_tile(Slices& slices, const Packed& rows, RowList list, i64 first, i64 count,
                                  const Packed& columns, unsigned start, unsigned stop, Use use) {
    const int length = (int)rows.length, mine = threadIdx.x / 4, part = threadIdx.x % 4 * 8;
    const unsigned short* sources[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) sources[h] = rows.halves + list[smaller(first + mine + 64 * h, count - 1)] * length;
    const auto fetch = [&](int stage, unsigned tile, int feature) {
#pragma unroll
        for (int h = 0; h < 2; ++h) {
            const i64 column = smaller(tile + mine + 64 * h, stop - 1);
            copy_async(&slices.at[stage][mine + 64 * h][part], sources[h] + feature + part);
            copy_async(&slices.at[stage][SIDE + mine + 64 * h][part], columns.halves + column * length + feature + part);
        }
    };
    __syncthreads();  // an earlier call has finished with the stages
    fetch(0, start, 0);
    int stage = 0;
    for (unsigned tile = start; tile < stop; tile += SIDE) {
        Products products = {};
        for (int feature = 0; feature < length; feature += SLICE, stage ^= 1) {
            wait_for_copies();
            __syncthreads();  // this stage has arrived, and the other has been read
            if (feature + SLICE < length) fetch(stage ^ 1, tile, feature + SLICE);
            else if (tile + SIDE < stop) fetch(stage ^ 1, tile + SIDE, 0);
#pragma unroll
            for (int step = 0; step < SLICE; step += 16) {
                unsigned a[2][4], b[4];
#pragma unroll
                for (int m = 0; m < 2; ++m)
                    load_matrices(a[m], &slices.at[stage][warp() / 2 * 32 + m * 16 + lane() % 16][step + lane() / 16 * 8]);
#pragma unroll
                for (int n = 0; n < 8; n += 2) {
                    const int column = warp() % 2 * 64 + n * 8 + lane() / 16 * 8 + lane() % 8;
                    load_matrices(b, &slices.at[stage][SIDE + column][step + lane() / 8 % 2 * 8]);
#pragma unroll
                    for (int m = 0; m < 2; ++m) {
                        tensor_multiply(products[m][n], a[m], b[0], b[1]);
                        tensor_multiply(products[m][n + 1], a[m], b[2], b[3]);
                    }
                }
            }
        }
        use(tile, products);
    }
}

// In scaled units, from a score: column.base - 2 x^.c^.
DEVICE float screened_upper(float score, Rounding row, Rounding column, float epsilon) {
    const float square = score + row.square * (1 + epsilon) + 2 * epsilon * column.square;
    return (sqrt(fmax(square, 0.f)) + row.upward + column.upward) * OUTWARD;
}

// For every column with at least this score. Columns have rho <= ratio (|c^| + 1), and
// |c^| <= |x^| + |x^ - c^|, so the bound needs to know no more about them.
DEVICE float screened_lower(float score, Rounding row, float ratio) {
    const float apart = sqrt(fmax(score + row.base, 0.f));
    return apart * (1 - ratio) / OUTWARD - (ratio * (sqrt(row.square) * 1.01f + 1) + row.error) * OUTWARD;
}
