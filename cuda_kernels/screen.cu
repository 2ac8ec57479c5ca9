// Nearest centres with many features: tensor cores decide most rows, and list the rest for the
// defining kernel. screen.cuh has the bounds and the tiling. Bound by the second-level cache.
#include "bounds.cuh"
#include "screen.cuh"

constexpr float HALF_MAX = 65504, HALF_MIN = 1.f / (1 << 14);

// A warp per row. `ratio`, if given, takes the largest rho / (|x^| + 1).
KERNEL_OF_BLOCKS(4) pack_rows(Points points, const real* origin, double scale, Packed packed, double* ratio) {
    for (i64 row = thread_index() / 32; row < points.n_rows; row += thread_count() / 32) {
        float square = 0, error = 0;
        bool clamped = false;
        for (i64 f = lane(); f < packed.length; f += 32) {
            const real moved = f < points.n_features ? (points(row, f) - origin[f]) * (real)scale : 0;
            const real value = fmax(fmin(moved, (real)HALF_MAX), (real)-HALF_MAX);
            const unsigned short bits = fabs(value) < HALF_MIN ? 0 : float_to_half((float)value);
            const float rounded = half_to_float(bits), lost = (float)(value - rounded);
            packed.halves[row * packed.length + f] = bits;
            square = fma(rounded, rounded, square), error = fma(lost, lost, error);
            clamped |= value != moved;
        }
        square = warp_sum(square), error = warp_sum(error);
        clamped = __ballot_sync(WHOLE_WARP, clamped);
        if (lane()) continue;
        // The second term is the centring's own rounding, and the third covers underflow.
        const float length = sqrt(square), slack = 1 + packed.epsilon();
        const float rho = (sqrt(error) + length / (1 << 23) + 1e-9f) * slack;
        packed.rounding[row] = {square, rho, clamped ? INF : rho, square * (1 - packed.epsilon())};
        if (ratio) atomic_max(ratio, rho / (length + 1) * slack);
    }
}

// A block takes SIDE listed rows through all centres. Each thread keeps the two least scores of
// four rows among its own columns; four lanes and then two warps merge them.
KERNEL_OF_BLOCKS(RESIDENT)
screen(Packed rows, RowList list, Packed centres, const double* ratio, double inverse_scale,
       Bounds bounds, RowList undecided) {
    __shared__ Slices slices;
    __shared__ float best[2][SIDE], second[2][SIDE];
    __shared__ int index[2][SIDE];
    const i64 count = list.size(rows.n_rows);
    const int k = (int)centres.n_rows;
    for (i64 first = (i64)blockIdx.x * SIDE; first < count; first += (i64)gridDim.x * SIDE) {
        BestTwo<float> found[2][2];
        for_each_product_tile(slices, rows, list, first, count, centres, 0, k, [&](unsigned tile, Products& products) {
#pragma unroll
            for (int c = 0; c < 16; ++c) {
                const int column = (int)tile + product_column(c / 2, c % 2);
                const float base = column < k ? centres.rounding[column].base : INF;
#pragma unroll
                for (int r = 0; r < 4; ++r)
                    found[r / 2][r % 2].offer(fma(-2.f, products[r / 2][c / 2][r % 2 * 2 + c % 2], base), column);
            }
        });
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            BestTwo<float>& own = found[r / 2][r % 2];
            const int side = warp() % 2, i = product_row(r / 2, r % 2 * 2);
            own.merge_lanes(4);
            if (lane() % 4 == 0) best[side][i] = own.best, second[side][i] = own.second, index[side][i] = own.index;
        }
        __syncthreads();  // both halves of each row are written
        const int i = threadIdx.x;
        bool doubtful = false;
        i64 row = 0;
        if (i < SIDE && first + i < count) {
            BestTwo<float> all{best[0][i], second[0][i], index[0][i]};
            all.merge(best[1][i], second[1][i], index[1][i]);
            row = list[first + i];
            const Rounding own = rows.rounding[row];
            const Margins margins = *bounds.margins;
            const real upper = screened_upper(all.best, own, centres.rounding[all.index], rows.epsilon());
            const real lower = screened_lower(all.second, own, (float)*ratio);
            bounds.labels[row] = all.index;
            bounds.upper[row] = upper * (real)inverse_scale * margins.grow + margins.floor;
            bounds.lower[row] = lower * (real)inverse_scale * margins.shrink - margins.floor;
            doubtful = !(bounds.upper[row] < bounds.lower[row]);
        }
        undecided.append_if(doubtful, row);
    }
}

// The raw products of SIDE rows and SIDE columns, for the host to compare with exact ones. One block.
KERNEL probe_products(Packed rows, Packed columns, float* out) {
    __shared__ Slices slices;
    for_each_product_tile(slices, rows, RowList{}, 0, SIDE, columns, 0, SIDE, [&](unsigned, Products& products) {
#pragma unroll
        for (int at = 0; at < 64; ++at) {
            const int m = at / 32, n = at / 4 % 8, e = at % 4;
            out[product_row(m, e) * SIDE + product_column(n, e)] = products[m][n][e];
        }
    });
}
