// Each cluster's nearest other, by a walk over a 32-way tree of boxes of centres.
//
// A warp takes a query, with a node's children in its lanes, and always descends into the child
// with the least bound. Memory latency is the limit; queries that follow each other lie close
// together and share nodes in the cache. The bounds are those of backends/cpu/linkage/search.py.
#include "linkage.cuh"

constexpr int BITS = 5, LEVELS = 7;
constexpr int BOUND_NORM = NORM == MINKOWSKI ? SQUARED : NORM;
constexpr double ANYWHERE = 1e308, EMPTY_EXTRA = 1e290, FACTOR_SLACK = 1 + 0x1p-48, FLOOR = 1e-150;

// Level 0 is the clusters; entry i of a level encloses entries 32i on of the one below. A level
// above 0 stores its low corners by feature, then the least extra, then its high corners.
struct Tree {
    double* cells;
    i64 m, d, link;

    DEVICE i64 count(int level) const { return ((m - 1) >> (BITS * level)) + 1; }

    DEVICE double* rows(int level) const {
        i64 before = 0;
        for (int below = 1; below < level; ++below) before += count(below);
        return cells + before * (2 * d + 1);
    }

    DEVICE double extra(const Clusters& clusters, i64 i) const {
        return link == WARD ? clusters.sizes[i] : clusters.spreads[i];
    }
};

// One thread for each number of the boxes of `level`.
KERNEL enclose(Tree tree, Clusters clusters, i64 level) {
    const i64 d = tree.d, count = tree.count(level), below = tree.count(level - 1);
    for (i64 at = thread_index(); at < count * (2 * d + 1); at += thread_count()) {
        const i64 row = at % (2 * d + 1), box = at / (2 * d + 1);
        double found = row < d ? INF : row == d ? EMPTY_EXTRA : -INF;
        for (i64 i = box << BITS; i < smaller((box + 1) << BITS, below); ++i) {
            double value;
            if (level > 1) value = tree.rows(level - 1)[row * below + i];
            else if (clusters.sizes[i] == 0) continue;
            else value = row == d ? tree.extra(clusters, i) : clusters.centres[i * d + row % (d + 1)];
            found = row <= d ? fmin(found, value) : fmax(found, value);
        }
        tree.rows(level)[row * count + box] = found;
    }
}

// One thread for each pair.
KERNEL_OF_BLOCKS(4) join_clusters(Clusters clusters, Members members, i64 d, const i64* all_kept, const i64* all_gone,
                                  i64 n_pairs) {
    for (i64 i = thread_index(); i < n_pairs; i += thread_count()) {
        const i64 kept = all_kept[i], gone = all_gone[i];
        const double size = clusters.sizes[kept] + clusters.sizes[gone];
        const double stays = clusters.sizes[kept] / size, moves = clusters.sizes[gone] / size;
        double square = 0, *centre = clusters.centres + kept * d;
        for (i64 f = 0; f < d; ++f) {
            const double step = clusters.centres[gone * d + f] - centre[f];
            square = fma(step, step, square);
            centre[f] = fma(moves, step, centre[f]);
        }
        clusters.spreads[kept] = stays * clusters.spreads[kept] + moves * clusters.spreads[gone] + stays * moves * square;
        clusters.sizes[kept] = size;
        clusters.sizes[gone] = 0;
        members.following[clusters.last[kept]] = clusters.first[gone];
        clusters.last[kept] = clusters.last[gone];
        clusters.counts[kept] += clusters.counts[gone];
    }
}

DEVICE unsigned scramble(unsigned position) {
    unsigned mixed = position * 0x2C1B3C6Du;
    mixed = (mixed ^ (mixed >> 15)) * 0x297A2D39u;
    return mixed ^ (mixed >> 15);
}

// For this lane's child of the node above `level`. The query itself is left out.
DEVICE double bound(const Tree& tree, const Clusters& clusters, int level, i64 node, i64 query) {
    const i64 i = (node << BITS) + lane(), count = tree.count(level);
    const int d = (int)tree.d;
    if (i >= count || (level == 0 && (i == query || clusters.sizes[i] == 0))) return INF;
    const double* centre = clusters.centres + query * d;
    double found = 0, extra;
    if (level == 0) {
        found = norm_between<BOUND_NORM>(clusters.centres + i * d, centre, d, 0);
        extra = tree.extra(clusters, i);
    } else {
        const double* box = tree.rows(level) + i;
        for (int f = 0; f < d; ++f) {
            const double outside = fmax(box[f * count] - centre[f], centre[f] - box[(d + 1 + f) * count]);
            found = add_term<BOUND_NORM>(found, fmax(outside, 0.0));
        }
        extra = box[d * count];
    }
    if (tree.link == WARD) return found * ward_factor(tree.extra(clusters, query), extra);
    return tree.link != AVERAGE && BOUND_NORM == SQUARED ? found + (extra + tree.extra(clusters, query)) : found;
}

// The pair's value, or anything above `best` if it is. The query's members take the lanes, 32 at a time.
DEVICE double member_value(const Tree& tree, const Clusters& clusters, const Members& members, double p,
                           i64 query, i64 other, double best) {
    const int d = (int)tree.d;
    double total = 0;
    for (int next = clusters.first[query]; next >= 0;) {
        int mine = next, count = 0;
        for (; count < 32 && next >= 0; ++count, next = members.following[next])
            if (count == lane()) mine = next;
        double found = 0;
        for (int y = clusters.first[other]; y >= 0; y = members.following[y]) {
            const double norm = norm_between<NORM>(members.points + (i64)mine * d, members.points + (i64)y * d, d, p);
            if (tree.link == AVERAGE) found = fma(NORM == SQUARED ? sqrt(norm) : norm, members.weights[y], found);
            else if (__any_sync(WHOLE_WARP, norm > best)) return INF;
            else found = fmax(found, norm);
        }
        if (tree.link == COMPLETE) total = fmax(total, warp_max(found));
        else
            for (int i = 0; i < count; ++i) total += __shfl_sync(WHOLE_WARP, members.weights[mine] * found, i);
    }
    return tree.link == COMPLETE ? total : total / (clusters.sizes[query] * clusters.sizes[other]);
}

// The greatest bound that a cluster no farther than `best` can have; see Slack in clusters.py.
DEVICE double reach_of(const Tree& tree, const double* centre, double best, double tolerance, double stretch) {
    if (tree.link < AVERAGE) return best * FACTOR_SLACK;
    const double height = tree.link == COMPLETE && NORM == SQUARED ? sqrt(best) : best;
    double magnitude = 0;
    for (int f = 0; f < tree.d; ++f) magnitude += fabs(centre[f]);
    const double radius = (height + tolerance * (height + magnitude) + FLOOR) * stretch;
    return BOUND_NORM == SQUARED ? radius * radius : radius;
}

KERNEL_OF_BLOCKS(NORM >= CHEBYSHEV ? 2 : 3)
nearest_clusters(Tree tree, Clusters clusters, Members members, double p, double tolerance, double stretch, i64 top,
                 const i64* queries, i64 n_queries, i64* partners, double* values) {
    __shared__ double pending[LEVELS][THREADS];  // the bounds of the children not yet visited
    for (i64 at = thread_index() / 32; at < n_queries; at += thread_count() / 32) {
        const i64 query = queries[at];
        const unsigned tag = scramble((unsigned)query);
        i64 partner = -1, node = 0;
        double best = INF, reach = ANYWHERE;
        int level = (int)top;
        pending[level][threadIdx.x] = bound(tree, clusters, level, node, query);
        while (level <= top) {
            const double own = pending[level][threadIdx.x];
            if (!__any_sync(WHOLE_WARP, own <= reach)) {
                ++level, node >>= BITS;
                continue;
            }
            const double least = -warp_max(-own);
            const int chosen = __ffs(__ballot_sync(WHOLE_WARP, own == least)) - 1;
            const i64 child = (node << BITS) + chosen;
            if (lane() == chosen) pending[level][threadIdx.x] = INF;
            if (level) {
                --level, node = child;
                pending[level][threadIdx.x] = bound(tree, clusters, level, node, query);
                continue;
            }
            const double value = tree.link < AVERAGE ? least : member_value(tree, clusters, members, p, query, child, best);
            if (value < best || (value == best && (tag ^ scramble((unsigned)child)) < (tag ^ scramble((unsigned)partner)))) {
                partner = child, best = value;
                reach = reach_of(tree, clusters.centres + query * tree.d, best, tolerance, stretch);
            }
        }
        if (lane() == 0) partners[at] = partner, values[at] = best;
    }
}
