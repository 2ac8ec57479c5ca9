// Nearest neighbours with many features. In each round, tensor cores list the columns that could
// beat a query's k-th best so far, and the defining distance ranks those candidates.
//
// A candidate y matters to a query x only within a distance R, which the k-th best K sets: R^2 = K,
// or K (1/2a + 1/2b) under Ward's weights for sizes a and b. So by bound (2) of backends/quantised.py,
// with P the product of their codes and reach = K / (1 - tau), y is discarded if
//
//     low_x + low_y - 2 step_x step_y P  >  reach_x (share_x + share_y).
//
// The left side is symmetric. When the queries are the columns themselves, a *mirrored* launch
// therefore tests each product twice, once for either vector of the pair. Vectors are numbered in 32
// bits, as neighbours are, which saves registers.
#include "quantised.cuh"
#include "ranking.cuh"

constexpr int WARP_SIDE = 32;                 // a warp's tile has this many queries and columns
constexpr bool WEIGHTED = sizeof(real) == 8;  // Ward's weights come only in float64

// A vector's terms in the test above. Its step is multiplied by sqrt(2), and its share is 1/2a, or 1/2
// without weights. A vector that asks nothing has a reach of minus infinity, and one that is nobody's
// candidate has an infinite low.
struct __align__(16) Test {
    float step, low, reach, share;

    DEVICE float limit() const { return WEIGHTED ? fma(reach, share, -low) : reach - low; }

    // Negative if `other` is discarded. `product` times `factor` is 2 step_x step_y P.
    DEVICE float margin(const Test& other, float product, float factor) const {
        const float room = limit() - other.low;
        return fma(product, factor, WEIGHTED ? fma(reach, other.share, room) : room);
    }
};

// The queries or the columns: the twin of screened_search.py's Side.
struct Side {
    Test* tests;      // padded as the codes are
    const i64* rows;  // the row behind each vector
    i64* answers;     // each vector's row of the result, or -1; null if none asks
    i64 n_vectors;
};

// Room for the candidates of vectors `first` to `stop`. A count above the capacity is an overflow.
struct Lists {
    int *counts, *candidates;
    i64 first, stop, capacity;

    DEVICE void append(unsigned vector, int row) const {
        const unsigned list = vector - (unsigned)first;
        const int at = atomicAdd(counts + list, 1);
        if (at < capacity) candidates[list * capacity + at] = row;
    }
};

// The result so far. An empty place holds the row -1, and infinity or the query's limit.
struct Results {
    real* values;
    int* rows;
    unsigned char* overflowed;
    i64 k, finish;

    // `factor` turns a computed square into scaled units, with every margin.
    DEVICE float reach(real worst, double factor) const {
        return worst < 0 ? -INF : (float)(norm_reach(worst, (int)finish) * factor);
    }
};

// A thread per vector sets its first test. `floor` covers underflow in the defining distance.
KERNEL start_tests(Codes codes, Side side, Rules rules, Results results, double factor, double floor) {
    for (i64 i = thread_index(); i < codes.n_vectors; i += thread_count()) {
        const double size = i >= side.n_vectors ? 0 : rules.sizes ? rules.sizes[side.rows[i]] : 1;
        const i64 answer = size > 0 && side.answers ? side.answers[i] : -1;
        const float reach = answer < 0 ? -INF : results.reach(results.values[answer * results.k], factor);
        const Terms terms = codes.terms[i];
        side.tests[i] = size > 0 ? Test{terms.step * 1.41421356f, terms.low() - (float)floor, reach, (float)(0.5 / size)} : Test{0, INF, -INF, 1};
    }
}

// The columns of one launch, in segments of a block each. If `sliding`, they count from a warp's
// first query. A vector is not its own candidate if the queries are `own` rows.
struct Range { i64 start, stop, segment, sliding, own; };

// Bit 31 - b of a lane's mask is for the b-th of its 32 products, in the order of `scan`.
DEVICE int masked_row(int b) { return b % 4 * 8 + lane() / 4; }
DEVICE int masked_column(int b) { return tile_column(b / 8, b / 4 % 2); }
DEVICE unsigned with_sign(unsigned mask, float margin) { return __funnelshift_l(__float_as_int(margin), mask, 1); }

// Take the warp's queries from `first` on through columns `start` to `stop`, and call
// offer(query, column, for_query, for_column) for each pair that is left open.
template <bool MIRRORED, class Offer>
DEVICE void scan(const Codes& query_codes, const Test* query_tests, unsigned first, const Codes& column_codes,
                 const Test* column_tests, unsigned start, unsigned stop, Offer offer) {
    const auto query = [&](int r) { return first + masked_row(r); };
    const RowPair rows[2] = {{query_codes, query(0), query(1)}, {query_codes, query(2), query(3)}};
    const int n_chunks = CHUNKS ? CHUNKS : (int)column_codes.n_chunks;
    RowChunk resident[CHUNKS ? CHUNKS : 1][2];
    Test tests[4];
#pragma unroll
    for (int c = 0; c < CHUNKS; ++c) resident[c][0] = rows[0].chunk(c), resident[c][1] = rows[1].chunk(c);
#pragma unroll
    for (int r = 0; r < 4; ++r) tests[r] = query_tests[query(r)];
    for (unsigned column = start; column < stop; column += WARP_SIDE) {
        const ColumnTile tile(column_codes, column);
        int products[WARP_SIDE / 8][2][4] = {};
#pragma unroll(CHUNKS ? CHUNKS : 1)
        for (int c = 0; c < n_chunks; ++c) {
            const RowChunk upper = CHUNKS ? resident[c][0] : rows[0].chunk(c), lower = CHUNKS ? resident[c][1] : rows[1].chunk(c);
#pragma unroll
            for (int n = 0; n < WARP_SIDE / 8; ++n) {
                const uint4 bytes = tile.chunk(n, c);
                multiply_bytes(products[n][0], upper, bytes), multiply_bytes(products[n][1], lower, bytes);
            }
        }
        unsigned by_query = 0, by_column = MIRRORED ? 0 : ~0u;  // the pairs that each side discards
#pragma unroll
        for (int b = 0; b < 32; b += 4) {
            const Test other = column_tests[(i64)column + masked_column(b)];
#pragma unroll
            for (int r = 0; r < 4; ++r) {
                const float product = (float)products[b / 8][r / 2][r % 2 * 2 + b / 4 % 2] * other.step;
                by_query = with_sign(by_query, tests[r].margin(other, product, tests[r].step));
                if (MIRRORED) by_column = with_sign(by_column, other.margin(tests[r], product, tests[r].step));
            }
        }
        for (unsigned open = ~(by_query & by_column); open; open &= open - 1) {
            const int bit = __ffs(open) - 1;
            offer(first + masked_row(31 - bit), column + masked_column(31 - bit), ~by_query >> bit & 1, ~by_column >> bit & 1);
        }
    }
}

// A warp takes WARP_SIDE queries through a segment of the columns. Rows of up to 256 features stay in
// registers (CHUNKS counts their chunks, and is 0 for longer ones), and a block's warps share their
// columns in the first-level cache. Tensor cores are the limit from about 64 features: a product's
// test is five instructions, or eight if the launch is mirrored, which `mirror.counts` says.
KERNEL_OF_BLOCKS(CHUNKS + WEIGHTED > 2 ? 1 : 2)
list_candidates(Codes query_codes, Side queries, Codes column_codes, Side columns, Range range, Rules rules, Lists lists, Lists mirror) {
    const unsigned down = (lists.stop - lists.first + THREADS - 1) / THREADS;
    const i64 first = lists.first + (i64)(blockIdx.x % down) * THREADS + warp() * WARP_SIDE, origin = range.sliding ? first : 0;
    const i64 start = origin + range.start + blockIdx.x / down * range.segment;
    const i64 stop = smaller(smaller(start + range.segment, origin + range.stop), columns.n_vectors);
    if (first >= lists.stop || start >= stop) return;
    const auto offer = [&](unsigned query, unsigned column, bool for_query, bool for_column) {
        if (query >= lists.stop || column >= columns.n_vectors) return;
        const int x = (int)queries.rows[query], y = (int)columns.rows[column];
        if (rules.labels ? rules.labels[x] == rules.labels[y] : range.own && x == y) return;
        if (rules.sizes && (rules.sizes[x] == 0 || rules.sizes[y] == 0)) return;
        if (for_query) lists.append(query, y);
        if (for_column) mirror.append(column, x);
    };
    if (mirror.counts) scan<true>(query_codes, queries.tests, first, column_codes, columns.tests, start, stop, offer);
    else scan<false>(query_codes, queries.tests, first, column_codes, columns.tests, start, stop, offer);
}

// Rows in the working precision, padded with zeros to whole words, which changes no distance.
struct __align__(16) Word { real at[16 / sizeof(real)]; };
struct Rows {
    const Word *asking, *indexed;
    i64 n_words;

    // The defining distance. Each lane reads a row of its own, so it keeps many loads in flight.
    DEVICE real squared_distance(int x, int y) const {
        const Word *first = asking + x * n_words, *second = indexed + y * n_words;
        real total = 0;
#pragma unroll 8
        for (int word = 0; word < (int)n_words; ++word) {
            const Word a = first[word], b = second[word];
#pragma unroll
            for (int i = 0; i < 16 / sizeof(real); ++i) total = fma(a.at[i] - b.at[i], a.at[i] - b.at[i], total);
        }
        return total;
    }
};

// One place of a sorted list. Among equal values, the lower rank comes first.
struct Entry {
    real value;
    int row, rank;

    DEVICE bool beats(const Entry& other) const { return before(value, rank, other.value, other.rank); }
    DEVICE Entry of_lane(int source) const {
        return {__shfl_sync(WHOLE_WARP, value, source), __shfl_sync(WHOLE_WARP, row, source), __shfl_sync(WHOLE_WARP, rank, source)};
    }
};

// Lanes 0 to `last` hold a sorted piece of a list. Insert each lane's `offered` entry that belongs in
// it, and leave the entry that falls off the end in its place. Returns the piece's last value.
DEVICE real merge(Entry& held, int last, Entry& offered) {
    for (;;) {
        const Entry tail = held.of_lane(last);
        const unsigned better = __ballot_sync(WHOLE_WARP, offered.beats(tail));
        if (!better) return tail.value;
        const int next = __ffs(better) - 1;
        const Entry entering = offered.of_lane(next), previous = held.of_lane(larger(lane() - 1, 0));
        if (entering.beats(held)) held = lane() && entering.beats(previous) ? previous : entering;
        if (lane() == next) offered = tail;
    }
}

// A warp per query measures its candidates, a lane each, merges them into its result, tightens its
// test and empties its list. Gathering the candidates' rows from memory is the limit. `crowded`
// counts the lists that were over half full.
KERNEL_OF_BLOCKS(3)
rank_candidates(Rows data, Side queries, Rules rules, Lists lists, Results results, double factor, i64* crowded) {
    const int k = (int)results.k;
    for (unsigned list = thread_index() / 32; list < lists.stop - lists.first; list += thread_count() / 32) {
        const int count = lists.counts[list];
        if (!count) continue;
        const int query = lists.first + list, x = queries.rows[query], answer = queries.answers[query];
        const auto entry = [&](real value, int row) {
            return Entry{value, row, row < 0 ? NO_ROW : rules.tags ? rules.tags[row] ^ rules.tags[x] : row};
        };
        real* values = results.values + (i64)answer * k;
        int* rows = results.rows + (i64)answer * k;
        real worst = -1;
        for (int first = 0; first < count && count <= lists.capacity; first += 32) {
            Entry offered = entry(INF, -1);
            if (first + lane() < count) {
                const int y = lists.candidates[list * lists.capacity + first + lane()];
                real value = finished(data.squared_distance(x, y), (int)results.finish);
                if (rules.cores) value = larger(value, rules.cores[y]);
                offered = entry(WEIGHTED && rules.sizes ? value * ward_weight((real)rules.sizes[x], (real)rules.sizes[y]) : value, y);
            }
            for (int piece = 0; piece < k; piece += 32) {
                const int place = piece + lane();
                Entry held = place < k ? entry(values[place], rows[place]) : entry(INF, -1);
                worst = merge(held, smaller(31, k - 1 - piece), offered);
                if (place < k) values[place] = held.value, rows[place] = held.row;
            }
        }
        __syncwarp();  // every lane has read the count
        if (lane()) continue;
        lists.counts[list] = 0;
        queries.tests[query].reach = results.reach(worst, factor);
        if (count > lists.capacity) results.overflowed[answer] = 1;
        else if (2 * count > lists.capacity) atomic_add(crowded, 1);
    }
}
