// A whole Lloyd pass for few features, in one kernel: bounds, nearest centres and sums.
//
// Each warp tests 32 rows at a time, and queues those that fail. Once the queue can fill it, every
// lane takes HELD rows into registers and runs through the centres, which all lanes read from one
// address. Rows and centres are padded to WIDTH features with zeros, which add nothing to a
// distance. Early passes are bound by arithmetic, late ones by reading the bounds.
#include "bounds.cuh"
#include "sums.cuh"

constexpr int HELD = WIDTH * sizeof(real) <= 16 ? 4 : WIDTH * sizeof(real) <= 64 ? 2 : 1;

struct __align__(WIDTH == 3 ? sizeof(real) : WIDTH == 2 ? 2 * sizeof(real) : 16) Centre { real at[WIDTH]; };

DEVICE void relabel(const i64* rows, int count, const Points& points, const Centre* __restrict__ centres, int k,
                    const Bounds& bounds, const Sums& sums) {
    const int d = (int)points.n_features;
    real x[HELD][WIDTH];
    BestTwo<real> found[HELD];
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        const i64 row = rows[smaller(32 * i + lane(), count - 1)];
        points.read(x[i], [&](int f) { return Cell{row, smaller(f, d - 1)}; });
#pragma unroll
        for (int f = 0; f < WIDTH; ++f) x[i][f] = f < d ? x[i][f] : 0;
    }
    for (int j = 0; j < k; ++j) {
        const Centre centre = centres[j];
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            real total = 0;
#pragma unroll
            for (int f = 0; f < WIDTH; ++f) total = fma(x[i][f] - centre.at[f], x[i][f] - centre.at[f], total);
            found[i].offer(total, j);
        }
    }
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
        if (32 * i + lane() >= count) break;
        const i64 row = rows[32 * i + lane()];
        const int from = bounds.labels[row], to = found[i].index;
        bounds.upper[row] = bounds.margins->upper_bound(found[i].best);
        bounds.lower[row] = bounds.margins->lower_bound(found[i].second);
        if (to == from) continue;
        bounds.labels[row] = to;
#pragma unroll 1
        for (int f = 0; f <= d; ++f) sums.move(row, f, f < d ? points(row, f) : 1, from, to);
    }
}

KERNEL_OF_BLOCKS(2) assign(Points points, const Centre* __restrict__ centres, i64 k, Bounds bounds, Sums sums) {
    __shared__ i64 queues[WARPS][32 * (HELD + 1)];
    i64* queue = queues[warp()];
    const real largest = bounds.largest_drift();
    sums.open();
    int queued = 0;
    for (i64 row = thread_index(); row - lane() < points.n_rows || queued; row += thread_count()) {
        const bool doubtful = row < points.n_rows && bounds.loosen(row, largest);
        const unsigned votes = __ballot_sync(WHOLE_WARP, doubtful);
        if (doubtful) queue[queued + __popc(votes & ((1u << lane()) - 1))] = row;
        queued += __popc(votes);
        if (queued >= 32 * HELD || (queued && row - lane() >= points.n_rows)) {
            const int count = smaller(queued, 32 * HELD);
            queued -= count;
            __syncwarp();  // the queue is written
            relabel(queue + queued, count, points, centres, (int)k, bounds, sums);
            __syncwarp();  // and read
        }
    }
    sums.close();
}
