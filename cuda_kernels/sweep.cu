// Neighbours with many features. Columns are met in ever longer ranges. For each range, tensor cores
// list the pairs that could beat a query's k-th best so far, and the defining distance ranks those.
//
// A candidate matters only within a distance R. With Ward's weights R^2 = K (1/2a + 1/2b), and
// without, R^2 = K. Let M be the greatest R over all sizes b. By screened_lower in screen.cuh, with
// c = ratio (|x^| + 1) + rho_x and g = 1 / (1 - ratio)^2, a pair is discarded if
//
//     score + row.base  >  g (R^2 + 2 M c + c^2)  >=  g (R + c)^2.
#include "ranking.cuh"
#include "screen.cuh"

struct Screen {
    const int* rows;      // the row behind each packed column
    const float* shares;  // 1/2b for each column, or 0 if it takes no part; null without weights
    const double* ratio;
    const Margins* margins;
};

struct Test { float limit, weight; };  // discard if score - weight / 2b > limit

// One batch of queries.
struct Batch {
    i64 *rows, *packed_rows;
    Test* tests;
    int *counts, *candidates;  // a count above the capacity marks a query that has overflowed
    i64 size, capacity, own;
};

// A block takes SIDE queries through `segment` columns. Bound by the second-level cache.
KERNEL_OF_BLOCKS(RESIDENT)
list_candidates(Packed queries, Packed columns, Screen screen, Batch batch, Rules rules, i64 from, i64 to, i64 segment) {
    __shared__ Slices slices;
    __shared__ Test tests[SIDE];
    const unsigned down = (batch.size + SIDE - 1) / SIDE, first = blockIdx.x % down * SIDE;
    const unsigned start = from + blockIdx.x / down * segment, stop = smaller<i64>(to, start + segment);
    if (threadIdx.x < SIDE) tests[threadIdx.x] = first + threadIdx.x < batch.size ? batch.tests[first + threadIdx.x] : Test{-INF, 0};
    const RowList list{batch.packed_rows, nullptr};
    for_each_product_tile(slices, queries, list, first, batch.size, columns, start, stop, [&](unsigned tile, Products& products) {
        Test own[4];
#pragma unroll
        for (int r = 0; r < 4; ++r) own[r] = tests[product_row(r / 2, r % 2 * 2)];
        u64 open = 0;
#pragma unroll
        for (int c = 0; c < 16; ++c) {
            const int column = (int)smaller(tile + product_column(c / 2, c % 2), stop - 1);
            const float base = columns.rounding[column].base;
            const float share = sizeof(real) == 8 && screen.shares ? screen.shares[column] : 0;
#pragma unroll
            for (int r = 0; r < 4; ++r) {
                float score = fma(-2.f, products[r / 2][c / 2][r % 2 * 2 + c % 2], base);
                if (sizeof(real) == 8) score = fma(-own[r].weight, share, score);
                if (!(score > own[r].limit)) open |= 1ull << (4 * c + r);
            }
        }
        while (open) {
            const int bit = 63 - __clzll(open), c = bit / 4, r = bit % 4;
            open ^= 1ull << bit;
            const i64 column = tile + product_column(c / 2, c % 2), query = first + product_row(r / 2, r % 2 * 2);
            if (column >= stop || query >= batch.size) continue;
            const int row = screen.rows[column];
            const i64 asking = batch.rows[query];
            if (rules.labels ? rules.labels[row] == rules.labels[asking] : batch.own && row == asking) continue;
            if (rules.sizes && rules.sizes[row] == 0) continue;
            const int at = atomicAdd(batch.counts + query, 1);
            if (at < batch.capacity) batch.candidates[query * batch.capacity + at] = row;
        }
    });
}

// One query's sorted list, which a warp keeps together. An empty place holds the row -1.
struct WarpList {
    real* values;
    int* rows;
    int k;
    const int* tags;
    int tag;

    DEVICE int rank(int row) const { return row < 0 ? NO_ROW : tags ? tags[row] ^ tag : row; }
    DEVICE bool beats(real value, int row, int i) const { return before(value, rank(row), values[i], rank(rows[i])); }

    DEVICE void insert(real value, int row) const {
        for (int i = (k - 1) / 32 * 32 + lane(); i >= 0; i -= 32) {
            const bool changes = i < k && beats(value, row, i), shifts = changes && i && beats(value, row, i - 1);
            const real new_value = shifts ? values[i - 1] : value;
            const int new_row = shifts ? rows[i - 1] : row;
            __syncwarp();
            if (changes) values[i] = new_value, rows[i] = new_row;
            __syncwarp();
        }
    }
};

// A warp per query measures its candidates, 32 at a time as own_distances does, and sets its next test.
KERNEL_OF_BLOCKS(3) rank_candidates(Points asking, Points points, Packed queries, Screen screen, Batch batch, Rules rules,
                                    i64 finish, double scale, double most_share, real* out_values, int* out_rows, i64 k) {
    __shared__ real all_steps[WARPS][32][DEPTH + 1];
    auto& steps = all_steps[warp()];
    const i64 d = points.n_features;
    for (i64 query = thread_index() / 32; query < batch.size; query += thread_count() / 32) {
        const i64 own = batch.rows[query];
        const WarpList list{out_values + query * k, out_rows + query * k, (int)k, rules.tags, rules.tags ? rules.tags[own] : 0};
        const double size = rules.sizes ? rules.sizes[own] : 1;
        const int listed = batch.counts[query];
        const bool stops = listed > batch.capacity || size == 0;
        for (int first = 0; first < listed && !stops; first += 32) {
            const int* candidates = batch.candidates + query * batch.capacity + first;
            const int count = smaller(32, listed - first), row = candidates[smaller(lane(), count - 1)];
            real total = 0;
            for (i64 start = 0; start < d; start += DEPTH) {
                const int depth = (int)smaller<i64>(DEPTH, d - start), f = lane() % DEPTH;
                if (f < depth) {
                    const real x = asking(own, start + f);
                    for (int i = lane() / DEPTH; i < count; i += 32 / DEPTH) steps[i][f] = x - points(candidates[i], start + f);
                }
                __syncwarp();
                if (lane() < count)
                    for (int g = 0; g < depth; ++g) total = fma(steps[lane()][g], steps[lane()][g], total);
                __syncwarp();
            }
            real value = finished(total, (int)finish);
            if (rules.sizes) value *= ward_weight((real)size, (real)rules.sizes[row]);
            bool waiting = lane() < count;
            while (const unsigned better = __ballot_sync(WHOLE_WARP, waiting && list.beats(value, row, list.k - 1))) {
                const int next = __ffs(better) - 1;
                list.insert(__shfl_sync(WHOLE_WARP, value, next), __shfl_sync(WHOLE_WARP, row, next));
                waiting &= lane() != next;
            }
        }
        __syncwarp();  // every lane has read the count
        if (lane()) continue;
        if (listed <= batch.capacity) batch.counts[query] = 0;
        const Rounding rounding = queries.rounding[batch.packed_rows[query]];
        const double worst = norm_reach(list.values[k - 1], (int)finish), grow = screen.margins->grow * scale;
        const double ratio = *screen.ratio, g = 1.00001 / ((1 - ratio) * (1 - ratio));
        const double reach = worst * grow * grow, share = rules.sizes ? 0.5 / size : 1;
        const double c = ratio * (sqrt(rounding.square) * 1.01 + 1) + rounding.error + screen.margins->floor * scale;
        const double limit = g * (reach * share + (2 * sqrt(reach * (share + most_share)) + c) * c) - rounding.base;
        batch.tests[query] = stops || worst < 0 ? Test{-INF, 0} : Test{(float)limit, (float)(g * reach)};
    }
}
