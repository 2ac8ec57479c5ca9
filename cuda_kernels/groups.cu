// Lloyd's assignment with a lower bound per row and group of nearby centres; kmeans/assignment.py has
// the method. A pass is follow_groups, and then for each slab of rows: list_failures, screen_groups,
// settle_rows and recheck_rows. Lists and their lengths stay on the card, so a pass never waits.
//
// Centres are known by their slot, which is their place in the order of the groups. Bounds are floats
// in the quantiser's scaled units. Rows count from the start of the slab.
#include "quantised.cuh"

constexpr int MOST_GROUPS = 64;  // a row has a bit for each
constexpr float UP = 1 + 1.f / (1 << 22), DOWN = 1 - 1.f / (1 << 22);  // round a positive sum outward
constexpr int RESIDENT = __CUDA_ARCH__ >= 800 ? 2 : 1;  // blocks of the screen; sm_75's smaller products need more registers
constexpr int OPERANDS = COLUMNS / 16 * 2;  // in a chunk of a tile: one for each 16 centres and plane
constexpr unsigned NO_SLOT = 0xffffffff;

struct Groups {
    const int *members, *group_of;  // the centre in each slot, and each centre's group
    float* drifts;                  // how far each centre has just moved
    float *travelled, *before;      // by group: the sum of its largest drifts, with and without the latest
    i64 n_centres, n_groups, span;  // a group is `span` tiles of COLUMNS slots
};

// Distances in scaled units, widened as backends/bounds.py requires.
struct Widening {
    float floor, grow, shrink;  // the last two include the factors of the quantiser's bound (2)

    DEVICE float upper(float square) const { return sqrt(fmax(square, 0.f)) * grow + floor; }
    DEVICE float lower(float square) const { return fmax(sqrt(fmax(square, 0.f)) * shrink - floor, 0.f); }
    DEVICE float scaled(real bound, double scale) const { return (float)(bound * (real)scale) * OUTWARD + floor; }

    // No square above this has a lower bound within `reach`.
    DEVICE float square_within(float reach) const {
        const float root = (reach + floor) / shrink;
        return root * root * OUTWARD;
    }
};

struct Bounds {
    int* labels;
    float* upper;
    float* stored;  // by group and row: a lower bound, plus what the group had travelled by then
    i64 stride;
};

// What the screen found for a row in a group that might hold its nearest centre.
struct __align__(16) Finding {
    u64 candidates;      // the columns that might, in any of the group's tiles, by transposed()
    float best, second;  // lower bounds on the two least distances
};

struct Slab {
    i64 n_rows;
    int* lists;         // by group: the rows that it must screen
    int* lengths;       // of those lists
    u64* winners;       // by row: the least upper bound in the high half, and its slot in the low one
    u64* contenders;    // by row: a bit for each group that has a finding
    Finding* findings;  // by group and row
    i64* undecided;     // rows; the entry after the last holds their number
    i64* tally;         // of the pairs screened and the pairs rechecked, over all passes

    DEVICE RowList undecided_rows() const { return {undecided, undecided + n_rows}; }
};

DEVICE int transposed(int column) { return column % 8 * 8 + column / 8; }  // its own inverse
DEVICE u64 winner(float upper, unsigned slot) { return (u64)__float_as_int(upper) << 32 | slot; }
DEVICE float upper_of(u64 winner) { return __int_as_float((int)(winner >> 32)); }

// Bound each centre's move, update the copy, and quantise it. A warp per slot.
KERNEL follow_groups(const real* centres, i64 d, real* copy, i64 has_bounds, const Margins* margins,
                     const Widening* widening, double scale, Groups groups, Rule rule, Codes codes) {
    const i64 slot = thread_index() / 32;
    if (slot >= codes.n_vectors) return;
    if (slot >= groups.n_centres) {  // padding, whose score no centre's reaches
        if (lane() == 0) codes.terms[slot] = {0, 1e37f, 0, 0};
        return;
    }
    const i64 j = groups.members[slot], group = slot / (COLUMNS * groups.span);
    real total = 0;
    for (i64 f = j * d + lane(); f < (j + 1) * d; f += 32) {
        const real step = centres[f] - copy[f];
        total = fma(step, step, total), copy[f] = centres[f];
    }
    total = warp_sum(total);
    if (lane() == 0 && has_bounds) {
        groups.drifts[j] = widening->scaled(margins->upper_bound(total), scale);
        atomicMax(reinterpret_cast<int*>(groups.travelled + group), __float_as_int((groups.before[group] + groups.drifts[j]) * UP));
    }
    // Each lane of the screen then loads one operand of a product as it lies: see tensor_multiply.
    signed char* tile = reinterpret_cast<signed char*>(codes.start(slot - slot % COLUMNS));
    const int column = slot % COLUMNS;
    const auto byte = [&](int f, int plane) {
        const int operand = f / 32 * OPERANDS + column / 16 * 2 + plane, reader = column % 8 * 4 + f / 8 % 4;
        return tile + (operand * 32 + reader) * 16 + (f / 4 % 2 * 2 + column / 8 % 2) * 4 + f % 4;
    };
    quantise_vector([&](int f) { return centres[j * d + f]; }, byte, (int)d, rule, codes, slot);
}

// Loosen each row's bounds, and add it to the list of each group that it fails. If it fails any, its
// own group is screened too. A thread per row, and one atomic addition per block and group. Bound by
// reading the bounds.
KERNEL list_failures(Groups groups, Bounds bounds, Slab slab, i64 has_bounds) {
    __shared__ int places[WARPS][MOST_GROUPS];
    const int n_groups = (int)groups.n_groups;
    if (thread_index() < n_groups) groups.before[thread_index()] = groups.travelled[thread_index()];
    if (thread_index() == 0) *slab.undecided_rows().length = 0;
    for (i64 row = thread_index(); row - threadIdx.x < slab.n_rows; row += thread_count()) {
        u64 failed = 0;
        if (row < slab.n_rows) {
            float reach = INF;
            if (has_bounds) {
                const int own = bounds.labels[row];
                reach = bounds.upper[row] = (bounds.upper[row] + groups.drifts[own]) * UP;
#pragma unroll 8
                for (int g = 0; g < n_groups; ++g)
                    failed |= (u64)!((bounds.stored[g * bounds.stride + row] - groups.travelled[g]) * DOWN > reach) << g;
                if (failed) failed |= 1ull << groups.group_of[own];
            } else {
                failed = ~0ull;
            }
            slab.contenders[row] = 0;
            if (failed) slab.winners[row] = winner(reach, NO_SLOT);
        }
        for (int g = 0; g < n_groups; ++g) {
            const unsigned votes = __ballot_sync(WHOLE_WARP, failed >> g & 1);
            if (lane() == 0) places[warp()][g] = __popc(votes);
        }
        __syncthreads();  // every warp has counted
        if (const int g = threadIdx.x; g < n_groups) {
            int total = 0;
            for (int w = 0; w < WARPS; ++w) total += places[w][g];
            int place = total ? atomicAdd(slab.lengths + g, total) + total : 0;
            for (int w = WARPS - 1; w >= 0; --w) places[w][g] = place -= places[w][g];
        }
        __syncthreads();  // the counts have become places
        for (int g = 0; g < n_groups; ++g) {
            const unsigned votes = __ballot_sync(WHOLE_WARP, failed >> g & 1);
            if (failed >> g & 1) slab.lists[g * slab.n_rows + places[warp()][g] + __popc(votes & ((1u << lane()) - 1))] = (int)row;
        }
        __syncwarp();  // the places have been read
    }
}

// In a tile of 16 rows and COLUMNS centres, a lane holds the products of four rows, held_row(r), with
// the eight centres 8 i + lane / 4. It follows one of those rows further: r = lane / 4 % 4.
typedef float Scores[4][8];
DEVICE int held_row(int r) { return r / 2 * 8 + lane() % 4 * 2 + r % 2; }

template <class T>
DEVICE T of_held_row(T value, int r) { return __shfl_sync(WHOLE_WARP, value, r * 4 + lane() % 4); }

// The `row` that the lane follows gives the tile's rows. A score is the centre's share of the lower
// bound on the squared distance, and its three lowest bits are replaced by i.
DEVICE void score_tile(const Codes& codes, int row, const Codes& centres, int first, Scores& scores) {
    const int follower = lane() / 4 % 2 * 4 + lane() / 8;  // of row lane / 4, which this lane loads
    const RowPair rows(codes, __shfl_sync(WHOLE_WARP, row, follower), __shfl_sync(WHOLE_WARP, row, follower + 8));
    const uint4* operands = centres.start(first) + lane();
    int high[4][2][4] = {}, mixed[4][2][4] = {};
#pragma unroll 1
    for (int c = 0; c < centres.n_chunks; ++c, operands += OPERANDS * 32) {
        const RowChunk chunk = rows.chunk(c);
#pragma unroll
        for (int m = 0; m < 4; ++m) {
            const uint4 top = operands[2 * m * 32], bottom = operands[(2 * m + 1) * 32];
#pragma unroll
            for (int n = 0; n < 2; ++n) {
                const uint4 x = n ? chunk.lower : chunk.upper;
                tensor_multiply(mixed[m][n], top.x, top.y, top.z, top.w, x.z, x.w);
                tensor_multiply(high[m][n], top.x, top.y, top.z, top.w, x.x, x.y);
                tensor_multiply(mixed[m][n], bottom.x, bottom.y, bottom.z, bottom.w, x.x, x.y);
            }
        }
    }
    const float factor = -512 * codes.terms[row].step;
    const float factors[4] = {of_held_row(factor, 0), of_held_row(factor, 1), of_held_row(factor, 2), of_held_row(factor, 3)};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const Terms centre = centres.terms[first + 8 * i + lane() / 4];
#pragma unroll
        for (int r = 0; r < 4; ++r) {
            const int e = i % 2 * 2 + r % 2, product = (int)(256u * high[i / 2][r / 2][e] + mixed[i / 2][r / 2][e]);
            const float score = fma((float)product * centre.step, factors[r], centre.low());
            scores[r][i] = __int_as_float((__float_as_int(score) & ~7) | i);
        }
    }
}

// Lanes that are `apart` each keep one of two rows, and merge the other lane's findings for it.
DEVICE BestTwo<float> keep_one(const BestTwo<float>& even, const BestTwo<float>& odd, int apart) {
    BestTwo<float> kept = lane() & apart ? odd : even;
    const BestTwo<float> given = lane() & apart ? even : odd;
    kept.merge(__shfl_xor_sync(WHOLE_WARP, given.best, apart), __shfl_xor_sync(WHOLE_WARP, given.second, apart),
               __shfl_xor_sync(WHOLE_WARP, given.index, apart));
    return kept;
}

// The tile's two least scores for the row that the lane follows, and the best one's column.
DEVICE BestTwo<float> best_of_tile(const Scores& scores) {
    BestTwo<float> rows[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
#pragma unroll
        for (int i = 0; i < 8; ++i) rows[r].offer(scores[r][i], 0);
        rows[r].index = 8 * (__float_as_int(rows[r].best) & 7) + lane() / 4;
    }
    const BestTwo<float> own = keep_one(keep_one(rows[0], rows[1], 4), keep_one(rows[2], rows[3], 4), 8);
    return keep_one(own, own, 16);
}

// For the same row, bit transposed(column) for each column whose score is at most `limit`.
DEVICE u64 columns_within(const Scores& scores, float limit) {
    unsigned held = 0;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        const float own = of_held_row(limit, r);
#pragma unroll
        for (int i = 0; i < 8; ++i) held |= (unsigned)(scores[r][i] <= own) << (8 * r + i);
    }
    u64 near = 0;
#pragma unroll
    for (int quad = 0; quad < 8; ++quad)
        near |= (u64)(__shfl_sync(WHOLE_WARP, held, quad * 4 + lane() % 4) >> lane() / 4 % 4 * 8 & 255) << 8 * quad;
    return near;
}

// One row's progress through the tiles of a group.
struct Search {
    BestTwo<float> found;  // scores, and the best one's slot
    u64 candidates = 0;

    // A bound on the distance to the best slot.
    DEVICE float upper(const Terms& row, const Codes& centres, const Widening& widening) const {
        const Terms column = centres.terms[found.index];
        return widening.upper(found.best + (column.high() - column.low()) + row.high());
    }

    DEVICE void take(const Scores& scores, const Terms& row, const Codes& centres, int first, const Widening& widening) {
        const BestTwo<float> tile = best_of_tile(scores);
        const float earlier = found.best;
        found.merge(tile.best, tile.second, first + tile.index);
        const float limit = widening.square_within(upper(row, centres, widening)) - row.low();
        if (earlier > limit) candidates = 0;
        if (tile.best <= limit) candidates |= 1ull << transposed(tile.index);
        if (__any_sync(WHOLE_WARP, tile.second <= limit)) candidates |= columns_within(scores, limit);
    }
};

// Renew a row's bound for group g, and report the group if it might hold the nearest centre.
DEVICE void record(const Search& search, const Terms own, int row, int g, const Codes& centres, const Widening& widening,
                   const Groups& groups, const Bounds& bounds, const Slab& slab) {
    const float low = own.low(), best = widening.lower(search.found.best + low);
    bounds.stored[g * bounds.stride + row] = (best + groups.travelled[g]) * DOWN;
    if (best > upper_of(slab.winners[row])) return;  // it only falls, so a stale value is safe
    slab.findings[g * slab.n_rows + row] = {search.candidates, best, widening.lower(search.found.second + low)};
    atomicOr(slab.contenders + row, 1ull << g);
    atomicMin(slab.winners + row, winner(search.upper(own, centres, widening), search.found.index));
}

// A warp takes 16 listed rows through a group's centres. A row is loaded once, into registers. All
// warps go through the groups in order, so a group's codes stay in the first-level cache. Tensor
// cores and the reading of rows limit it about equally.
KERNEL_OF_BLOCKS(RESIDENT) screen_groups(Codes rows, Codes centres, const Widening* widening, Groups groups, Bounds bounds, Slab slab) {
    // The shuffles tell the compiler that a warp's lanes agree, which frees registers.
    int job = __shfl_sync(WHOLE_WARP, (int)(thread_index() / 32), 0);
    for (int g = 0; g < groups.n_groups; ++g) {
        const int length = __shfl_sync(WHOLE_WARP, slab.lengths[g], 0), size = (int)groups.span * COLUMNS;
        for (; 16 * job < length; job += gridDim.x * WARPS) {
            // Past the end of the list its last row repeats, and records the same again.
            const int row = slab.lists[g * slab.n_rows + smaller(16 * job + held_row(lane() / 4 % 4), length - 1)];
            prefetch(rows.terms + row);
#pragma unroll 1
            for (int c = 1 + lane() / 16; c < rows.n_chunks; c += 2) prefetch(rows.start(row) + c * rows.stride());
            Search search;
            for (int first = g * size; first < smaller((g + 1) * size, (int)groups.n_centres); first += COLUMNS) {
                Scores scores;
                score_tile(rows, row, centres, first, scores);
                search.take(scores, rows.terms[row], centres, first, *widening);
            }
            if (lane() < 16) record(search, rows.terms[row], row, g, centres, *widening, groups, bounds, slab);
        }
        job -= (length + 15) / 16;
    }
}

// Label the rows that have one candidate, and list the others. A thread per row; bound by memory.
KERNEL settle_rows(Groups groups, Bounds bounds, Slab slab) {
    if (const i64 g = thread_index(), size = COLUMNS * groups.span; g < groups.n_groups) {
        atomic_add(slab.tally, slab.lengths[g] * smaller(size, groups.n_centres - g * size));
        slab.lengths[g] = 0;
    }
    for (i64 row = thread_index(); row - lane() < slab.n_rows; row += thread_count()) {
        u64 contenders = row < slab.n_rows ? slab.contenders[row] : 0;
        bool undecided = false;
        if (contenders) {
            const float upper = upper_of(slab.winners[row]);
            const unsigned slot = (unsigned)slab.winners[row], own = slot / (unsigned)(COLUMNS * groups.span);
            float second = 0;
            for (undecided = slot == NO_SLOT; contenders; contenders &= contenders - 1) {
                const unsigned g = __ffsll(contenders) - 1;
                const Finding finding = slab.findings[g * slab.n_rows + row];
                undecided |= (g == own ? second = finding.second : finding.best) <= upper;
            }
            if (!undecided) {  // only now may the group's bound leave its best centre out
                bounds.labels[row] = groups.members[slot], bounds.upper[row] = upper;
                bounds.stored[own * bounds.stride + row] = (second + groups.travelled[own]) * DOWN;
            }
        }
        slab.undecided_rows().append_if(undecided, row);
    }
}

// Goes through the slots of one row's candidates.
struct Candidates {
    i64 row;
    float upper;
    u64 contenders, in_group = 0, in_tile = 0;
    int first = 0, stop = 0;

    // The next slot, or -1.
    DEVICE int next(const Groups& groups, const Slab& slab) {
        for (;;) {
            if (in_tile) {
                const int slot = first + transposed(__ffsll(in_tile) - 1);
                in_tile &= in_tile - 1;
                if (slot < stop) return slot;
            } else if (first + COLUMNS < stop) {
                first += COLUMNS, in_tile = in_group;
            } else if (contenders) {
                const int g = __ffsll(contenders) - 1;
                const Finding finding = slab.findings[g * slab.n_rows + row];
                contenders &= contenders - 1, in_tile = in_group = finding.best <= upper ? finding.candidates : 0;
                first = g * (int)groups.span * COLUMNS, stop = (int)smaller(first + groups.span * COLUMNS, groups.n_centres);
            } else {
                return -1;
            }
        }
    }
};

// Label the undecided rows by the defining distance to their candidates. A lane per row, and one
// candidate of each in a round. The warp reads all rows together, DEPTH features at a time, and
// transposes the differences so that a lane adds its own in order. Bound by the load units.
KERNEL_OF_BLOCKS(2) recheck_rows(Points points, const real* centres, const Margins* margins, const Widening* widening,
                                 double scale, Groups groups, Bounds bounds, Slab slab) {
    constexpr int DEPTH = 16, ROWS = 32 / DEPTH, IN_FLIGHT = 8;  // ROWS is how many rows one load covers
    __shared__ real all_steps[WARPS][32][DEPTH + 1];
    __shared__ int all_pairs[WARPS][32][2];
    auto& steps = all_steps[warp()];
    auto& pairs = all_pairs[warp()];
    const i64 count = *slab.undecided_rows().length, d = points.n_features;
    for (i64 i = thread_index(); i - lane() < count; i += thread_count()) {
        const i64 row = slab.undecided[smaller(i, count - 1)];
        Candidates candidates{row, upper_of(slab.winners[row]), i < count ? slab.contenders[row] : 0};
        BestTwo<real> found;
        found.index = 0x7fffffff;
        for (;;) {
            const int slot = candidates.next(groups, slab), centre = slot < 0 ? 0 : groups.members[slot];
            const unsigned active = __ballot_sync(WHOLE_WARP, slot >= 0);
            if (!active) break;
            const int n_pairs = __popc(active), place = __popc(active & ((1u << lane()) - 1));
            if (slot >= 0) pairs[place][0] = (int)row, pairs[place][1] = centre;
            if (lane() == 0) atomic_add(slab.tally + 1, n_pairs);
            __syncwarp();  // the pairs are listed
            real total = 0;
            for (i64 start = 0; start < d; start += DEPTH) {
                const int depth = (int)smaller<i64>(DEPTH, d - start), f = lane() % DEPTH;
#pragma unroll 1
                for (int top = lane() / DEPTH; top < n_pairs && f < depth; top += ROWS * IN_FLIGHT) {
                    const auto pair = [&](int j) { return pairs[smaller(top + ROWS * j, n_pairs - 1)]; };
                    real x[IN_FLIGHT];
                    points.read(x, [&](int j) { return Cell{pair(j)[0], start + f}; });
#pragma unroll
                    for (int j = 0; j < IN_FLIGHT; ++j) x[j] -= centres[pair(j)[1] * d + start + f];
#pragma unroll
                    for (int j = 0; j < IN_FLIGHT; ++j) steps[top + ROWS * j][f] = x[j];
                }
                __syncwarp();  // the differences are written
                for (int g = 0; g < depth && slot >= 0; ++g) total = fma(steps[place][g], steps[place][g], total);
                __syncwarp();  // and read
            }
            if (slot >= 0) found.merge(total, INF, centre);
        }
        if (i < count) bounds.labels[row] = found.index, bounds.upper[row] = widening->scaled(margins->upper_bound(found.best), scale);
    }
}
