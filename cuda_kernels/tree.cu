// Building the tree of tree.cuh. The sorts that order its rows, one for each level, take most of the time.
#include "tree.cuh"

// Keys that sort each run of `span` slots by the feature that varies most in it. A warp takes 32
// slots. Every warp of a run reads the same 32 samples, a feature to a lane, and so chooses alike.
KERNEL split_keys(Points points, const int* order, i64 span, i64* keys) {
    const i64 n = points.n_rows;
    for (i64 first = thread_index() - lane(); first < n; first += thread_count()) {
        const i64 run = first / span, start = run * span, size = smaller(span, n - start);
        real most = -1;
        int feature = 0;
        for (int f = lane(); f < points.n_features; f += 32) {
            const real origin = points(order[start], f);
            real sum = 0, squares = 0;
            for (int i = 1; i < 32; ++i) {
                const real t = (points(order[start + i * size / 32], f) - origin) / 32;
                sum += t, squares += t * t;
            }
            const real spread = squares - sum * (sum / 32);
            if (spread > most) most = spread, feature = f;
        }
        const real widest = warp_max(most);
        feature = __shfl_sync(WHOLE_WARP, feature, __ffs(__ballot_sync(WHOLE_WARP, most == widest)) - 1);
        if (first + lane() >= n) continue;
        const real offset = points(order[first + lane()], feature) - points(order[start], feature);
        const int bits = __float_as_int((float)(widest > 0 ? offset / sqrt(widest) : offset));
        keys[first + lane()] = run << 32 | (bits < 0 ? ~(unsigned)bits : (unsigned)bits | 0x80000000u);
    }
}

// Copy the listed rows into tiles. A thread per element.
KERNEL fill_tiles(Points points, const int* order, i64 count, real* tiles) {
    const i64 d = points.n_features, size = (count + LEAF - 1) / LEAF * LEAF * d;
    for (i64 at = thread_index(); at < size; at += thread_count())
        tiles[at] = points(order[smaller(at / (LEAF * d) * LEAF + at % LEAF, count - 1)], at / LEAF % d);
}

// The boxes of `count` nodes of one level. The block's threads take a node and feature each.
DEVICE void fit_nodes(const Tree& tree, i64 first, i64 count) {
    const i64 d = tree.n_features;
    for (i64 at = threadIdx.x; at < count * d; at += THREADS) {
        const i64 node = first + at / d, f = at % d, slot = (node - tree.n_leaves) * LEAF;
        real low = INF, high = -INF;
        int first_row = NO_ROW;
        if (node < tree.n_leaves)
            for (i64 child = 2 * node; child < 2 * node + 2; ++child) {
                low = smaller(low, tree.boxes[2 * (child * d + f)]);
                high = larger(high, tree.boxes[2 * (child * d + f) + 1]);
                first_row = smaller(first_row, tree.first_rows[child]);
            }
        else
            for (int i = 0; i < LEAF && slot + i < tree.n_rows; ++i) {
                const real x = tree.tiles[slot * d + f * LEAF + i];
                low = smaller(low, x), high = larger(high, x), first_row = smaller(first_row, tree.order[slot + i]);
            }
        tree.boxes[2 * (node * d + f)] = low, tree.boxes[2 * (node * d + f) + 1] = high;
        if (f == 0) tree.first_rows[node] = first_row;
    }
}

// The summary of those nodes. A thread per node.
DEVICE void summarise_nodes(const Tree& tree, i64 first, i64 n_nodes, const Rules& rules, const double* weights,
                            const Summary& summary) {
    for (i64 node = first + threadIdx.x; node < first + n_nodes; node += THREADS) {
        const bool is_leaf = node >= tree.n_leaves;
        const i64 slot = (node - tree.n_leaves) * LEAF;
        const i64 count = is_leaf ? smaller<i64>(LEAF, tree.n_rows - slot) : 1 + (tree.first_rows[2 * node + 1] != NO_ROW);
        int label = MIXED;
        double least = INF;
        real core = INF;
        for (int i = 0; i < count; ++i) {
            const i64 part = is_leaf ? tree.order[slot + i] : 2 * node + i;
            if (rules.labels) {
                const int other = is_leaf ? rules.labels[part] : summary.labels[part];
                label = i == 0 || other == label ? other : MIXED;
            }
            if (rules.sizes && (!is_leaf || rules.sizes[part] > 0))
                least = smaller(least, is_leaf ? weights[part] : summary.least_weights[part]);
            if (rules.cores) core = smaller(core, is_leaf ? rules.cores[part] : summary.least_cores[part]);
        }
        if (rules.labels) summary.labels[node] = label;
        if (rules.sizes) summary.least_weights[node] = least;
        if (rules.cores) summary.least_cores[node] = core;
    }
}

// Blocks cannot wait for each other, so each climbs from its share of a level to the one node above that share.
template <class Step>
DEVICE void climb(i64 level, Step step) {
    for (i64 count = level / gridDim.x, first = level + blockIdx.x * count; count; first /= 2, count /= 2) {
        step(first, count);
        __syncthreads();
    }
}

// A level is known by its first node.
KERNEL_OF_BLOCKS(4) fit(Tree tree, i64 level) {
    climb(level, [&](i64 first, i64 count) { fit_nodes(tree, first, count); });
}

KERNEL_OF_BLOCKS(4) summarise(Tree tree, i64 level, Rules rules, const double* weights, Summary summary) {
    climb(level, [&](i64 first, i64 count) { summarise_nodes(tree, first, count, rules, weights, summary); });
}
