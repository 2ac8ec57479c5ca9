// Searches within a radius under the compile-time NORM; see backends/families/radius.py.
//
// A warp takes a leaf of 32 queries, one in each lane, and enters a node if any lane wants it. So
// its branches are uniform, and boxes and rows are broadcast from the first-level cache. With few
// features the latency of the walk is the limit, and with many, arithmetic.
#include "sets.cuh"
#include "tree.cuh"

constexpr int BATCH = 8;  // rows of a leaf that a lane measures at once
constexpr int NO_LABEL = 0x7fffffff;
constexpr int RESIDENT = NORM == MINKOWSKI ? 1 : 2;

struct Reach { double sure, maybe, exact, of_boxes, p; };

// The queries from `first` to `stop`, by slot, and the radius.
struct Search {
    const real* tiles;
    const int* rows;
    const Reach* reach;
    i64 first, stop;
};

// One lane's query. A spare lane repeats the last.
struct Query {
    const Tree& tree;
    const Reach& reach;
    const real* x;
    int leaf, row, d;
    bool is_spare;
    real sure, maybe;

    DEVICE Query(const Tree& tree, const Search& search, i64 slot)
        : tree(tree), reach(*search.reach), x(search.tiles + (slot - lane()) * tree.n_features + lane()), leaf((int)(slot / LEAF)),
          row(search.rows[smaller(slot, search.stop - 1)]), d((int)tree.n_features), is_spare(slot >= search.stop),
          sure((real)reach.sure), maybe((real)reach.maybe) {}

    // The defining norm, in float64, to the nearest point of a box whose features are `step` apart.
    DEVICE double exact(const real* low, const real* high, int step) const {
        const auto gap = [&](int f) { return fabs((double)x[f * LEAF] - (double)fmin(fmax(x[f * LEAF], low[f * step]), high[f * step])); };
        double total = 0, powers = 0;
        for (int f = 0; f < d; ++f) total = NORM == SQUARED ? fma(gap(f), gap(f), total) : NORM == MANHATTAN ? total + gap(f) : fmax(total, gap(f));
        if (NORM != MINKOWSKI || total == 0) return total;
        for (int f = 0; f < d; ++f)
            if (gap(f) > 0) powers += our_exp(our_log(gap(f) / total) * reach.p);
        return total * our_exp(our_log(powers) / reach.p);
    }

    // Doubts are settled here too, or two boxes of copies just out of reach would meet pair by pair.
    DEVICE bool touches(int node) const {
        const real total = norm_to_box<NORM, LEAF>(tree, node, x), *box = tree.boxes + 2 * (i64)node * d;
        return total <= sure || (total <= maybe && exact(box, box + 1, 2) <= reach.of_boxes);
    }

    DEVICE bool covers(int node) const {
        const real* box = tree.boxes + 2 * (i64)node * d;
        real total = 0;
        for (int f = 0; f < d; ++f) total = add_term<NORM>(total, fmax(x[f * LEAF] - box[2 * f], box[2 * f + 1] - x[f * LEAF]));
        return total <= sure;
    }

    // A bit for each row in reach, of the leaf that starts at `slot`.
    DEVICE unsigned hits(int slot) const {
        const real* y = tree.tiles + (i64)slot * d;
        unsigned found = 0, open = 0;
        for (int start = 0; start < LEAF; start += BATCH) {
            real totals[BATCH] = {};
            for (int f = 0; f < d; ++f) {
                const real mine = x[f * LEAF];
#pragma unroll
                for (int j = 0; j < BATCH; j += SHARE) {
                    const Share theirs = *reinterpret_cast<const Share*>(y + f * LEAF + start + j);
#pragma unroll
                    for (int i = 0; i < SHARE; ++i) totals[j + i] = add_term<NORM>(totals[j + i], mine - theirs.at[i]);
                }
            }
#pragma unroll
            for (int j = 0; j < BATCH; ++j) {
                found |= (unsigned)(totals[j] <= sure) << (start + j);
                open |= (unsigned)(totals[j] <= maybe) << (start + j);
            }
        }
        for (open &= ~found; open; open &= open - 1) {
            const int j = __ffs(open) - 1;
            found |= (unsigned)(exact(y + j, y + j, LEAF) <= reach.exact) << j;
        }
        return tree.n_rows - slot < LEAF ? found & ((1u << (tree.n_rows - slot)) - 1) : found;
    }

    // Visit the nodes under `top`, which is `height` levels above the leaves, from left to right.
    // wants(node, first slot, height) is this lane's vote, and meet(first slot, hits) takes a leaf.
    template <class Wants, class Meet>
    DEVICE void walk(int top, int height, Wants wants, Meet meet) const {
        for (unsigned node = top;; ++node) {
            for (;; node *= 2, --height) {
                const i64 slot = (((i64)node << height) - tree.n_leaves) * LEAF;
                const bool wanted = !is_spare && slot < tree.n_rows && wants(node, (int)slot, height);
                if (!__any_sync(WHOLE_WARP, wanted)) break;
                if (height) continue;
                if (wanted) meet((int)slot, hits((int)slot));
                break;
            }
            for (; node != top && node % 2; node /= 2) ++height;
            if (node == top) return;
        }
    }

    DEVICE int root_height() const { return __ffs((unsigned)tree.n_leaves) - 1; }
    DEVICE int ancestor(int height) const { return ((int)tree.n_leaves + leaf) >> height; }
};

// A thread per query, and a block for every THREADS of them, since packets differ in cost.
DEVICE i64 own_slot(const Search& search) { return search.first + thread_index(); }
DEVICE bool is_idle_warp(const Search& search) { return own_slot(search) - lane() >= search.stop; }

// From the query's own leaf outwards, until it has enough. A node that it covers counts whole.
// `before` holds the weight of all earlier slots, or is null if each weighs 1.
KERNEL_OF_BLOCKS(RESIDENT) count(Tree tree, Search search, const i64* before, i64 enough, i64* out) {
    if (is_idle_warp(search)) return;
    const Query query(tree, search, own_slot(search));
    i64 total = 0;
    for (int level = -1; level < query.root_height() && __any_sync(WHOLE_WARP, !query.is_spare && total < enough); ++level) {
        int counted = 0;  // the slots below this have been counted
        query.walk(
            level < 0 ? query.ancestor(0) : query.ancestor(level) ^ 1, larger(level, 0),
            [&](int node, int slot, int height) {
                if (total >= enough || slot < counted || !query.touches(node)) return false;
                if (!query.covers(node)) return true;
                counted = (int)smaller(slot + ((i64)LEAF << height), tree.n_rows);
                total += before ? before[counted] - before[slot] : counted - slot;
                return false;
            },
            [&](int slot, unsigned hits) {
                for (; before && hits; hits &= hits - 1) total += before[slot + __ffs(hits)] - before[slot + __ffs(hits) - 1];
                total += __popc(hits);
            });
    }
    if (!query.is_spare) out[query.row] = smaller(total, enough);
}

// Each core row's root when the launch began, and by node the least of those and minus the greatest.
struct Roots {
    const int* of_rows;
    const double *least, *negated_greatest;
};

// Join each core row with those under the siblings of its ancestors from one height up to another.
// A height of -1 is its own leaf. A node is skipped if it is one set with the row, or if the least
// of the `leaf_ranks` under it is above that of the row's leaf.
KERNEL_OF_BLOCKS(RESIDENT) join(Tree tree, Search search, Roots roots, const double* ranks, i64 from, i64 to, int* parents) {
    if (is_idle_warp(search)) return;
    const Query query(tree, search, own_slot(search));
    int own = roots.of_rows[query.row];
    for (int level = (int)from; level < to; ++level) {
        query.walk(
            level < 0 ? query.ancestor(0) : query.ancestor(level) ^ 1, larger(level, 0),
            [&](int node, int, int) {
                const double least = roots.least[node];
                if (own == NO_LABEL || least == INF || ranks[node] > ranks[query.ancestor(0)] || !query.touches(node)) return false;
                return least != -roots.negated_greatest[node] || root_of(parents, (int)least) != (own = root_of(parents, own));
            },
            [&](int slot, unsigned hits) {
                for (int joined = NO_LABEL; hits; hits &= hits - 1) {
                    const int other = roots.of_rows[tree.order[slot + __ffs(hits) - 1]];
                    if (other != NO_LABEL && other != own && other != joined) own = unite(parents, own, joined = other);
                }
            });
    }
}

// `least` holds the least label under each node.
KERNEL_OF_BLOCKS(RESIDENT) least_labels(Tree tree, Search search, const int* labels, const double* least, const bool* asks, int* out) {
    if (is_idle_warp(search)) return;
    const Query query(tree, search, own_slot(search));
    const bool is_asking = asks[query.row];
    int found = NO_LABEL;
    query.walk(
        1, query.root_height(), [&](int node, int, int) { return is_asking && least[node] < found && query.touches(node); },
        [&](int slot, unsigned hits) {
            for (; hits; hits &= hits - 1) found = smaller(found, labels[tree.order[slot + __ffs(hits) - 1]]);
        });
    if (!query.is_spare) out[query.row] = found;
}

KERNEL_OF_BLOCKS(RESIDENT) list_columns(Tree tree, Search search, const i64* indptr, int* columns) {
    if (is_idle_warp(search)) return;
    const Query query(tree, search, own_slot(search));
    int* next = columns + indptr[query.row];
    query.walk(
        1, query.root_height(), [&](int node, int, int) { return query.touches(node); },
        [&](int slot, unsigned hits) {
            for (; hits; hits &= hits - 1) *next++ = tree.order[slot + __ffs(hits) - 1];
        });
}
