// One round of a Leiden sweep in three steps; see families/leiden.py for the definitions. Sums are
// integers, so the order of atomics never shows. The latency of memory is the limit.
#include "common.cuh"

constexpr int ROUNDS = 16;       // as in backends/families/leiden.py
constexpr int SHORT_ROW = 128;   // as in backends/cuda/leiden.py
constexpr int MOVING = -1, NOBODY = -1;

struct Network {
    const i64* indptr;
    const int* indices;
    const i64* weights;
    const i64* strengths;
};

struct Sweep {
    int* labels;
    i64* volumes;
    bool* active;
    const int* communities;  // that hold the parts of a refinement; otherwise null
    int* nodes;              // of each run, the one that this round visits, or NOBODY
    int* targets;
    i64 n_nodes, n_runs;
};

// Weights by community, in a hash table with linear probing that one warp fills.
struct Tally {
    int* communities;
    i64* links;
    i64 size;

    DEVICE void add(int community, i64 weight) const {
        i64 slot = (i64)((unsigned)community * 2654435761u * (u64)size >> 32);
        for (int found; (found = atomicCAS(communities + slot, NOBODY, community)) != NOBODY && found != community;)
            slot = slot + 1 < size ? slot + 1 : 0;
        atomic_add(links + slot, weight);
    }
};

// A thread for each run of ROUNDS nodes.
KERNEL list_round(Sweep sweep, i64 seed, i64 turn) {
    for (i64 run = thread_index(); run < sweep.n_runs; run += thread_count()) {
        u64 mixed = (u64)(run * ROUNDS + seed) * 0x9E3779B97F4A7C15ull;
        mixed = (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9ull;
        const i64 node = run * ROUNDS + (((i64)(mixed >> 32) + turn) & (ROUNDS - 1));
        const bool visited = node < sweep.n_nodes && sweep.active[node];
        sweep.nodes[run] = visited ? (int)node : NOBODY;
        if (!visited) continue;
        sweep.active[node] = false;
        if (sweep.communities) sweep.labels[node] = MOVING;
    }
}

// A warp for each listed node. Its table has two slots for each edge: in shared memory, or for a long
// row in `spill`, from slot spill_starts[node] on.
KERNEL_OF_BLOCKS(4) choose_targets(Network network, Sweep sweep, double penalty, Tally spill, const i64* spill_starts) {
    __shared__ int shared_communities[WARPS][2 * SHORT_ROW];
    __shared__ i64 shared_links[WARPS][2 * SHORT_ROW];
    for (i64 run = thread_index() / 32; run < sweep.n_runs; run += thread_count() / 32) {
        const int node = sweep.nodes[run];
        if (node == NOBODY) continue;
        const int own = sweep.communities ? node : sweep.labels[node];
        const i64 first = network.indptr[node], end = network.indptr[node + 1];
        Tally tally{shared_communities[warp()], shared_links[warp()], 2 * (end - first)};
        if (end - first > SHORT_ROW)
            tally.communities = spill.communities + spill_starts[node], tally.links = spill.links + spill_starts[node];
        for (i64 slot = lane(); slot < tally.size; slot += 32) tally.communities[slot] = NOBODY, tally.links[slot] = 0;
        __syncwarp();

        i64 own_links = 0;
        for (i64 at = first + lane(); at < end; at += 32) {
            const int other = network.indices[at], community = sweep.labels[other];
            if (sweep.communities && (community == MOVING || sweep.communities[other] != sweep.communities[node])) continue;
            if (community == own) own_links += network.weights[at];
            else tally.add(community, network.weights[at]);
        }
        __syncwarp();

        const double rate = penalty * (double)network.strengths[node];
        const double staying = (double)warp_sum(own_links) - rate * (double)(sweep.volumes[own] - network.strengths[node]);
        double best = -INF;
        int target = own;
        const auto offer = [&](double gain, int community) {
            if (gain > best || (gain == best && community < target)) best = gain, target = community;
        };
        for (i64 slot = lane(); slot < tally.size; slot += 32)
            if (const int community = tally.communities[slot]; community != NOBODY)
                offer((double)tally.links[slot] - rate * (double)sweep.volumes[community], community);
        for (int step = 16; step; step /= 2) {
            const double gain = __shfl_xor_sync(WHOLE_WARP, best, step);
            offer(gain, __shfl_xor_sync(WHOLE_WARP, target, step));
        }
        if (best < 0 && !sweep.communities && !sweep.volumes[sweep.n_nodes + node]) best = 0, target = (int)sweep.n_nodes + node;
        if (!(best > staying)) target = own;
        if (lane() == 0) sweep.targets[run] = target;
        if (target != own && !sweep.communities)
            for (i64 at = first + lane(); at < end; at += 32)
                if (sweep.labels[network.indices[at]] != target) sweep.active[network.indices[at]] = true;
        __syncwarp();  // the table has been read
    }
}

// A thread for each run.
KERNEL_OF_BLOCKS(4) move_nodes(Network network, Sweep sweep, i64* n_moved) {
    i64 moved = 0;
    for (i64 run = thread_index(); run < sweep.n_runs; run += thread_count()) {
        const int node = sweep.nodes[run];
        if (node == NOBODY) continue;
        const int own = sweep.communities ? node : sweep.labels[node], target = sweep.labels[node] = sweep.targets[run];
        if (target == own) continue;
        atomic_add(sweep.volumes + own, -network.strengths[node]);
        atomic_add(sweep.volumes + target, network.strengths[node]);
        if (sweep.communities) sweep.active[target] = false;
        ++moved;
    }
    moved = warp_sum(moved);
    if (lane() == 0 && moved) atomic_add(n_moved, moved);
}
