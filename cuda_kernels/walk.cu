// Searching the tree under the compile-time NORM; backends/cpu/search/walk.py gives the reasoning.
//
// A warp takes a packet of 32 nearby queries, one in each lane, and enters a node if any lane wants
// it. So its branches are uniform, and boxes and rows are broadcast from the first-level cache.
// With few features the insertions into the lanes' lists are the limit, and with many, arithmetic.
#include "tree.cuh"

constexpr int BATCH = 8;  // rows of a tile that a lane measures at once
constexpr int FOREIGN = -2;
constexpr real INWARD = sizeof(real) == 4 ? 1 - 1e-6 : 1 - 1e-14;  // pays for a weight's rounding

struct Queries {
    const real* tiles;
    const int *rows, *places;  // by slot: the query's row, and its answer's
    const real* limits;        // by place; may be null
    i64 count, own;
};

struct Answers {
    real* distances;
    int* indices;
};

// One lane's sorted list. Its entries are THREADS apart, so a warp's are side by side.
struct List {
    real* values;
    int* ranks;
    int k;
    real worst;
    int worst_rank;

    DEVICE void clear(real limit) {
        worst = limit, worst_rank = NO_ROW;
        for (int i = 0; i < k; ++i) values[i * THREADS] = limit, ranks[i * THREADS] = NO_ROW;
    }

    DEVICE bool wants(real value, int rank) const { return before(value, rank, worst, worst_rank); }

    DEVICE void insert(real value, int rank) {
        int at = (k - 1) * THREADS;
        for (; at && before(value, rank, values[at - THREADS], ranks[at - THREADS]); at -= THREADS)
            values[at] = values[at - THREADS], ranks[at] = ranks[at - THREADS];
        values[at] = value, ranks[at] = rank;
        worst = values[(k - 1) * THREADS], worst_rank = ranks[(k - 1) * THREADS];
    }
};

// `long_lists` holds each block's lists if they do not fit its shared memory. `taken` starts at zero.
KERNEL_OF_BLOCKS(3 - (sizeof(real) == 8) - (NORM >= CHEBYSHEV))
walk(Tree tree, Queries queries, Rules rules, Summary summary, i64 finish, double p, i64 k, char* long_lists,
     i64* taken, Answers out) {
    const int d = (int)tree.n_features, n_leaves = (int)tree.n_leaves;
    char* memory = long_lists ? long_lists + blockIdx.x * k * THREADS * (sizeof(real) + 4) : dynamic_shared<char>();
    List list{(real*)memory + threadIdx.x, (int*)(memory + k * THREADS * sizeof(real)) + threadIdx.x, (int)k};
    for (;;) {
        // Packets differ in cost, so warps draw them from a counter.
        u64 drawn = 0;
        if (lane() == 0) drawn = atomicAdd(reinterpret_cast<u64*>(taken), (u64)LEAF);
        const i64 first = (i64)__shfl_sync(WHOLE_WARP, drawn, 0), at = smaller(first + lane(), queries.count - 1);
        if (first >= queries.count) return;
        const real* x = queries.tiles + first * d + lane();
        const int own_row = queries.rows[at], place = queries.places[at];
        const int label = rules.labels ? rules.labels[own_row] : queries.own ? own_row : FOREIGN;
        const int tag = rules.tags ? rules.tags[own_row] : 0;
        const real size = rules.sizes ? (real)rules.sizes[own_row] : 1;
        const bool spare = at != first + lane();
        list.clear(spare || size == 0 ? -INF : queries.limits ? queries.limits[place] : INF);
        int winner = -1;

        // The lanes that want a node.
        const auto measure = [&](int node, real& bound) {
            bound = finished(norm_to_box<NORM, LEAF>(tree, node, x), (int)finish);
            if (rules.sizes) bound *= ward_weight(size, (real)summary.least_weights[node]) * INWARD;
            if (rules.cores) bound = larger(bound, summary.least_cores[node]);
            const int first_row = tree.first_rows[node];
            const bool open = first_row != NO_ROW && !(rules.labels && summary.labels[node] == label);
            return __ballot_sync(WHOLE_WARP, open && list.wants(bound, rules.tags ? -1 : first_row));
        };

        // Lane i holds entry i of the stack.
        for (int stacked = 1, depth = 1; depth;) {
            int node = __shfl_sync(WHOLE_WARP, stacked, --depth);
            real a, b;
            bool wanted = measure(node, a);
            while (wanted && node < n_leaves) {
                const unsigned want_a = measure(2 * node, a), want_b = measure(2 * node + 1, b);
                bool right_first = !want_a;
                if (want_a && want_b) {
                    const int votes = __popc(__ballot_sync(WHOLE_WARP, b < a) & want_b) -
                                      __popc(__ballot_sync(WHOLE_WARP, a < b) & want_a);
                    right_first = 2 * votes + (tree.first_rows[2 * node + 1] < tree.first_rows[2 * node]) > 0;
                    if (lane() == depth++) stacked = 2 * node + !right_first;
                }
                node = 2 * node + right_first, wanted = want_a || want_b;
            }
            if (!wanted) continue;

            const int slot = (node - n_leaves) * LEAF;  // rows are numbered in 32 bits
            const int count = smaller(LEAF, (int)tree.n_rows - slot);
            const real least_weight = rules.sizes ? ward_weight(size, (real)summary.least_weights[node]) * INWARD : 1;
            for (int start = 0; start < count; start += BATCH) {
                const real* y = tree.tiles + ((i64)slot * d + start);
                real totals[BATCH] = {};
                for (int f = 0; f < d; ++f) {
                    const real mine = x[f * LEAF];
#pragma unroll
                    for (int j = 0; j < BATCH; j += SHARE) {
                        const Share theirs = *reinterpret_cast<const Share*>(y + f * LEAF + j);
#pragma unroll
                        for (int i = 0; i < SHARE; ++i) totals[j + i] = add_term<NORM>(totals[j + i], mine - theirs.at[i]);
                    }
                }
                // Each lane then takes only its own hopefuls, so that lanes insert side by side.
                const real reach = norm_reach(list.worst, (int)finish);
                unsigned hopeful = 0;
#pragma unroll
                for (int j = 0; j < BATCH; ++j) hopeful |= (unsigned)(totals[j] * least_weight <= reach && start + j < count) << j;
                for (; hopeful; hopeful &= hopeful - 1) {
                    const int j = __ffs(hopeful) - 1, row = tree.order[slot + start + j];
                    real value = totals[0];
#pragma unroll
                    for (int i = 1; i < BATCH; ++i) value = i == j ? totals[i] : value;
                    if ((rules.labels ? rules.labels[row] : row) == label || (rules.sizes && rules.sizes[row] == 0)) continue;
                    if constexpr (NORM == MINKOWSKI) value = norm_between<NORM, LEAF>(x, y + j, d, (real)p);
                    value = finished(value, (int)finish);
                    if (rules.sizes) value *= ward_weight(size, (real)rules.sizes[row]);
                    if (rules.cores) value = larger(value, rules.cores[row]);
                    const int rank = rules.tags ? rules.tags[row] ^ tag : row;
                    if (list.wants(value, rank)) list.insert(value, rank), winner = row;
                }
            }
        }
        if (!spare)
            for (int i = 0; i < k; ++i) {
                out.distances[place * k + i] = winner < 0 ? INF : list.values[i * THREADS];
                out.indices[place * k + i] = k == 1 ? winner : list.ranks[i * THREADS];
            }
    }
}
