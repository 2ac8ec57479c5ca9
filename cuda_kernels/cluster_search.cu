// Each cluster's nearest other, by a walk over the box tree of the centres, which lie in their own order.
//
// A warp takes a query, with a node's 32 descendants five levels down in its lanes, and always enters
// the one with the least bound. Memory latency is the limit; queries that follow each other lie close
// together and share nodes in the cache. The bounds are those of backends/cpu/linkage/search.py.
#include "linkage.cuh"

constexpr int BITS = 5, STAGES = 7;  // stage 0 is the clusters, stage 1 the leaves, and each further one five levels up
constexpr int BOUND_NORM = NORM == MINKOWSKI ? SQUARED : NORM;
constexpr double ANYWHERE = 1e308, FACTOR_SLACK = 1 + 0x1p-48, FLOOR = 1e-150;

struct Search {
    const i64* queries;
    const double *weights, *least_weights;  // by cluster and by node: Ward's sizes, or else the spreads
    i64 count, link;
};

struct Partners {
    i64* clusters;
    double* values;
};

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

// For this lane's entry of a stage, under entry `above` of the next. The query itself is left out.
DEVICE double bound(const Tree& tree, const Clusters& clusters, const Search& search, int stage, i64 above, i64 query) {
    const i64 i = (above << BITS) + lane(), count = stage ? tree.n_leaves >> (BITS * (stage - 1)) : tree.n_rows;
    const int d = (int)tree.n_features;
    if (i >= count || (stage == 0 && (i == query || clusters.sizes[i] == 0))) return INF;
    const double* centre = tree.tiles + query / LEAF * LEAF * d + query % LEAF;
    const double found = stage ? norm_to_box<BOUND_NORM, LEAF>(tree, count + i, centre)
                               : norm_between<BOUND_NORM, LEAF>(tree.tiles + above * LEAF * d + lane(), centre, d, 0);
    const double own = search.weights[query], weight = stage ? search.least_weights[count + i] : search.weights[i];
    if (weight == INF) return INF;
    if (search.link == WARD) return found * ward_weight(own, weight);
    return search.link != AVERAGE && BOUND_NORM == SQUARED ? found + (weight + own) : found;
}

// The pair's value, or anything above `best` if it is. The query's members take the lanes, 32 at a time.
DEVICE double member_value(i64 link, int d, const Clusters& clusters, const Members& members, double p,
                           i64 query, i64 other, double best) {
    double total = 0;
    for (int next = clusters.first[query]; next >= 0;) {
        int mine = next, count = 0;
        for (; count < 32 && next >= 0; ++count, next = members.following[next])
            if (count == lane()) mine = next;
        double found = 0;
        for (int y = clusters.first[other]; y >= 0; y = members.following[y]) {
            const double norm = norm_between<NORM, 1>(members.points + (i64)mine * d, members.points + (i64)y * d, d, p);
            if (link == AVERAGE) found = fma(length_of(norm, p), members.weights[y], found);
            else if (__any_sync(WHOLE_WARP, norm > best)) return INF;
            else found = fmax(found, norm);
        }
        if (link == COMPLETE) total = fmax(total, warp_max(found));
        else
            for (int i = 0; i < count; ++i) total += __shfl_sync(WHOLE_WARP, members.weights[mine] * found, i);
    }
    return link == COMPLETE ? total : total / (clusters.sizes[query] * clusters.sizes[other]);
}

// The greatest bound that a cluster no farther than `best` can have; see Slack in families/linkage.py.
DEVICE double reach_of(i64 link, int d, const double* centre, double best, double tolerance, double stretch) {
    if (link < AVERAGE) return best * FACTOR_SLACK;
    const double height = link == COMPLETE && NORM == SQUARED ? sqrt(best) : best;
    double magnitude = 0;
    for (int f = 0; f < d; ++f) magnitude += fabs(centre[f]);
    const double radius = (height + tolerance * (height + magnitude) + FLOOR) * stretch;
    return BOUND_NORM == SQUARED ? radius * radius : radius;
}

KERNEL_OF_BLOCKS(NORM >= CHEBYSHEV ? 2 : 3)
nearest_clusters(Tree tree, Clusters clusters, Members members, Search search, double p, double tolerance, double stretch,
                 Partners out) {
    const int d = (int)tree.n_features;
    int top = 0;
    while ((tree.n_leaves - 1) >> (BITS * top)) ++top;
    __shared__ double pending[STAGES][THREADS];  // the bounds of the children not yet visited
    for (i64 at = thread_index() / 32; at < search.count; at += thread_count() / 32) {
        const i64 query = search.queries[at];
        const unsigned tag = scramble((unsigned)query);
        i64 partner = -1, node = 0;
        double best = INF, reach = ANYWHERE;
        int stage = top;
        pending[stage][threadIdx.x] = bound(tree, clusters, search, stage, node, query);
        while (stage <= top) {
            const double own = pending[stage][threadIdx.x];
            if (!__any_sync(WHOLE_WARP, own <= reach)) {
                ++stage, node >>= BITS;
                continue;
            }
            const double least = -warp_max(-own);
            const int chosen = __ffs(__ballot_sync(WHOLE_WARP, own == least)) - 1;
            const i64 child = (node << BITS) + chosen;
            if (lane() == chosen) pending[stage][threadIdx.x] = INF;
            if (stage) {
                --stage, node = child;
                pending[stage][threadIdx.x] = bound(tree, clusters, search, stage, node, query);
                continue;
            }
            const double value =
                search.link < AVERAGE ? least : member_value(search.link, d, clusters, members, p, query, child, best);
            if (value < best || (value == best && (tag ^ scramble((unsigned)child)) < (tag ^ scramble((unsigned)partner)))) {
                partner = child, best = value;
                reach = reach_of(search.link, d, clusters.centres + query * d, best, tolerance, stretch);
            }
        }
        if (lane() == 0) out.clusters[at] = partner, out.values[at] = best;
    }
}
