// Building the tree of tree.cuh, a level at a time. The sorts between levels take most of the time.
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

// The boxes of the level whose first node is `level`. A thread per node and feature.
DEVICE void fit_level(const Tree& tree, i64 level) {
    const i64 d = tree.n_features;
    for (i64 at = thread_index(); at < level * d; at += thread_count()) {
        const i64 node = level + at / d, f = at % d, slot = (node - level) * LEAF;
        real low = INF, high = -INF;
        int first_row = NO_ROW;
        if (level < tree.n_leaves)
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

// The summary of that level. A thread per node.
DEVICE void summarise_level(const Tree& tree, i64 level, const Rules& rules, const Summary& summary) {
    for (i64 node = level + thread_index(); node < 2 * level; node += thread_count()) {
        const bool is_leaf = level == tree.n_leaves;
        const i64 slot = (node - level) * LEAF;
        const i64 count = is_leaf ? smaller<i64>(LEAF, tree.n_rows - slot) : 1 + (tree.first_rows[2 * node + 1] != NO_ROW);
        int label = MIXED;
        double least = INF;
        for (int i = 0; i < count; ++i) {
            const i64 part = is_leaf ? tree.order[slot + i] : 2 * node + i;
            if (rules.labels) {
                const int other = is_leaf ? rules.labels[part] : summary.labels[part];
                label = i == 0 || other == label ? other : MIXED;
            }
            if (rules.sizes) {
                const double size = is_leaf ? rules.sizes[part] : summary.least_sizes[part];
                if (size > 0) least = smaller(least, size);
            }
        }
        if (rules.labels) summary.labels[node] = label;
        if (rules.sizes) summary.least_sizes[node] = least;
    }
}

// Blocks cannot wait for each other, so a level is a launch. A lone block goes on up to the root.
template <class Step>
DEVICE void climb(i64 level, Step step) {
    do {
        step(level);
        __syncthreads();
    } while (gridDim.x == 1 && (level /= 2));
}

KERNEL_OF_BLOCKS(4) fit(Tree tree, i64 first_level) {
    climb(first_level, [&](i64 level) { fit_level(tree, level); });
}

KERNEL_OF_BLOCKS(4) summarise(Tree tree, i64 first_level, Rules rules, Summary summary) {
    climb(first_level, [&](i64 level) { summarise_level(tree, level, rules, summary); });
}
