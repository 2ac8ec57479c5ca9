// Lloyd's assignment for few features, with one lower bound per row; kmeans/assignment.py has the
// method. One kernel does a whole pass: bounds, nearest centres and sums.
//
// Each warp tests 32 rows at a time, and queues those that fail. Once the queue can fill it, every
// lane takes HELD rows into registers and runs through the centres, which all lanes read from one
// address. Rows and centres are padded to WIDTH features with zeros, which add nothing to a
// distance. Early passes are bound by arithmetic, late ones by reading the bounds.
//
// With neighbourhoods, a row that fails first tries the neighbours of its old centre.
#include "sums.cuh"

constexpr int HELD = WIDTH * sizeof(real) <= 16 ? 4 : WIDTH * sizeof(real) <= 64 ? 2 : 1;
constexpr int NEIGHBOURS = 32;
constexpr bool CAN_LIST = WIDTH <= 4;

struct __align__(WIDTH == 2 ? 2 * sizeof(real) : 16) Centre { real at[WIDTH == 3 ? 4 : WIDTH]; };

struct Bounds {
    int* labels;         // -1 before the first pass
    real *upper, *lower;  // on the distance to the row's centre, and to every other
    const Margins* margins;
    real* drifts;  // how far each centre has just moved
    i64 has_bounds;
};

// Each centre's nearest centres, itself included. All pointers are null if there are no such lists.
struct Neighbourhoods {
    int* members;
    Centre* positions;  // the members' coordinates
    real* clearances;   // a lower bound on the distance to any centre that is not listed
    real* drifts;       // the largest move of a member, the centre apart
};

DEVICE real square_between(const real* x, const Centre& centre) {
    real total = 0;
#pragma unroll
    for (int f = 0; f < WIDTH; ++f) total = fma(x[f] - centre.at[f], x[f] - centre.at[f], total);
    return total;
}

DEVICE void read_row(const Points& points, i64 row, real (&x)[WIDTH]) {
    const int d = (int)points.n_features;
    points.read(x, [&](int f) { return Cell{row, smaller(f, d - 1)}; });
#pragma unroll
    for (int f = 0; f < WIDTH; ++f) x[f] = f < d ? x[f] : 0;
}

// Bound each centre's move, and update the padded copy. A thread per centre.
KERNEL follow_centres(const real* centres, i64 k, i64 d, Centre* copy, Bounds bounds) {
    const i64 j = thread_index();
    if (j >= k) return;
    Centre centre = {};
#pragma unroll
    for (int f = 0; f < WIDTH; ++f) centre.at[f] = f < d ? centres[j * d + f] : 0;
    bounds.drifts[j] = bounds.margins->upper_bound(square_between(centre.at, copy[j]));
    copy[j] = centre;
}

// A warp per centre, and a lane per member. The warp goes through all centres, and each one that is
// nearer than the farthest member takes its place.
KERNEL list_neighbours(const Centre* centres, i64 k, i64 start, i64 stop, Bounds bounds, Neighbourhoods lists) {
    const i64 j = start + thread_index() / 32;
    if (j >= stop) return;
    const Centre own = centres[j];
    int member = lane();
    real inside = square_between(own.at, centres[member]), farthest = warp_max(inside), outside = INF;
    for (int first = NEIGHBOURS; first < k; first += 32) {
        real square = first + lane() < k ? square_between(own.at, centres[first + lane()]) : INF;
        while (const unsigned nearer = __ballot_sync(WHOLE_WARP, square < farthest)) {
            const int coming = __ffs(nearer) - 1, going = __ffs(__ballot_sync(WHOLE_WARP, inside == farthest)) - 1;
            const real offered = __shfl_sync(WHOLE_WARP, square, coming);
            if (lane() == coming) square = farthest;
            if (lane() == going) inside = offered, member = first + coming;
            farthest = warp_max(inside);
        }
        outside = smaller(outside, square);
    }
    lists.members[j * NEIGHBOURS + lane()] = member, lists.positions[j * NEIGHBOURS + lane()] = centres[member];
    const real drift = warp_max(member == j ? 0 : bounds.drifts[member]), nearest_outside = -warp_max(-outside);
    if (lane() == 0) lists.drifts[j] = drift, lists.clearances[j] = bounds.margins->lower_bound(nearest_outside);
}

// Rows that a warp has put aside, so that it can later work on many at once.
struct Queue {
    i64* rows;
    int length = 0;

    DEVICE void push_if(bool wanted, i64 row) {
        const unsigned votes = __ballot_sync(WHOLE_WARP, wanted);
        if (wanted) rows[length + __popc(votes & ((1u << lane()) - 1))] = row;
        length += __popc(votes);
    }

    // Calls use(rows, count) once there are `batch` rows, or if there are any and no more will come.
    template <class Use>
    DEVICE void serve(int batch, bool is_last, Use use) {
        if (length < (is_last ? 1 : batch)) return;
        const int count = smaller(length, batch);
        length -= count;
        __syncwarp();  // the queue is written
        use(rows + length, count);
        __syncwarp();  // and read
    }
};

struct Pass {
    const Points& points;
    const Centre* __restrict__ centres;
    const Bounds& bounds;
    const Neighbourhoods& lists;
    const Sums& sums;

    // Loosen a row's bounds by the centres' moves. True if they no longer prove its label.
    DEVICE bool loosen(i64 row, real largest_drift) const {
        const int own = bounds.labels[row];
        const real near = (bounds.upper[row] + bounds.drifts[own]) * bounds.margins->up;
        real far = bounds.lower[row];
        if (CAN_LIST && lists.members) far = smaller(far - lists.drifts[own], lists.clearances[own] - near);
        else far -= largest_drift;
        bounds.upper[row] = near, bounds.lower[row] = far *= bounds.margins->down;
        return near >= far;
    }

    DEVICE void set(i64 row, int label, real upper, real lower) const {
        const int from = bounds.labels[row], d = (int)points.n_features;
        bounds.upper[row] = upper, bounds.lower[row] = lower;
        if (label == from) return;
        bounds.labels[row] = label;
#pragma unroll 1
        for (int f = 0; f <= d; ++f) sums.move(row, f, f < d ? points(row, f) : 1, from, label);
    }

    // A quad shares the neighbours of each of its lanes' rows in turn, so that it reads them as
    // runs. Returns whether a centre beyond the list might be nearer to this lane's row.
    DEVICE bool try_neighbours(i64 row, bool is_wanted) const {
        real x[WIDTH];
        read_row(points, row, x);
        const int own = bounds.labels[row];
        BestTwo<real> found;
#pragma unroll 1
        for (int turn = 0; turn < 4; ++turn) {
            const int owner = lane() / 4 * 4 + turn;
            const Centre* positions = lists.positions + (i64)__shfl_sync(WHOLE_WARP, own, owner) * NEIGHBOURS;
            real y[WIDTH];
#pragma unroll
            for (int f = 0; f < WIDTH; ++f) y[f] = __shfl_sync(WHOLE_WARP, x[f], owner);
            BestTwo<real> some;
#pragma unroll
            for (int i = 0; i < NEIGHBOURS; i += 4) some.offer(square_between(y, positions[i + lane() % 4]), i + lane() % 4);
            some.merge_lanes(4);
            if (lane() == owner) found = some;
        }
        const Margins margins = *bounds.margins;
        const real outer = (lists.clearances[own] - margins.upper_bound(square_between(x, centres[own]))) * margins.down;
        const real near = margins.upper_bound(found.best);
        if (!is_wanted) return false;
        if (!(near < outer && found.best < found.second)) return true;  // the full scan breaks ties too
        set(row, lists.members[(i64)own * NEIGHBOURS + found.index], near, smaller(margins.lower_bound(found.second), outer));
        return false;
    }

    DEVICE void scan(const i64* rows, int count, int k) const {
        real x[HELD][WIDTH];
        BestTwo<real> found[HELD];
#pragma unroll
        for (int i = 0; i < HELD; ++i) read_row(points, rows[smaller(32 * i + lane(), count - 1)], x[i]);
        for (int j = 0; j < k; ++j) {
            const Centre centre = centres[j];
#pragma unroll
            for (int i = 0; i < HELD; ++i) found[i].offer(square_between(x[i], centre), j);
        }
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            if (32 * i + lane() < count)
                set(rows[32 * i + lane()], found[i].index, bounds.margins->upper_bound(found[i].best),
                    bounds.margins->lower_bound(found[i].second));
    }
};

// `tally` counts the rows that tried their neighbours, and the rows that met every centre.
KERNEL_OF_BLOCKS(2) assign(Points points, i64 start, i64 stop, const Centre* __restrict__ centres, i64 k, Bounds bounds,
                           Neighbourhoods lists, Sums sums, i64* tally) {
    __shared__ i64 queues[WARPS][32 * (HELD + 3)];
    Queue to_try{queues[warp()]}, to_scan{queues[warp()] + 64};
    const Pass pass{points, centres, bounds, lists, sums};
    const bool has_lists = CAN_LIST && lists.members;
    real largest_drift = 0;  // every warp finds it anew, which saves a launch
    for (int j = lane(); j < k && !has_lists; j += 32) largest_drift = larger(largest_drift, bounds.drifts[j]);
    largest_drift = warp_max(largest_drift);
    int n_tried = 0, n_scanned = 0;
    sums.open();
    for (i64 row = start + thread_index(); row - lane() < stop || to_try.length || to_scan.length; row += thread_count()) {
        const bool fails = row < stop && (!bounds.has_bounds || pass.loosen(row, largest_drift)), is_last = row - lane() >= stop;
        if (has_lists) {
            to_try.push_if(fails, row);
            to_try.serve(32, is_last, [&](const i64* rows, int count) {
                const i64 listed = rows[smaller(lane(), count - 1)];
                to_scan.push_if(pass.try_neighbours(listed, lane() < count), listed);
                n_tried += count;
            });
        } else {
            to_scan.push_if(fails, row);
        }
        to_scan.serve(32 * HELD, is_last, [&](const i64* rows, int count) { pass.scan(rows, count, (int)k), n_scanned += count; });
    }
    sums.close();
    if (lane() < 2 && n_tried + n_scanned) atomic_add(tally + lane(), lane() ? n_scanned : n_tried);
}
