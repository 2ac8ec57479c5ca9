// The pass of soft clustering on one batch of rows: the twin of backends/cpu/mixture/. The arithmetic
// is defined in backends/families/mixture.py.
//
// The batch is first copied in the working precision, so that every later load is an aligned Quad.
// The kernels after that share data through the L1 cache, and need no barriers.
#include "elementary.cuh"
#include "sums.cuh"

constexpr int BLOCK = 1024, COLUMNS = 8, PAD_COMPONENTS = 4;  // as in backends/families/mixture.py
enum Vectors { CENTRE, SCALE, OFFSET };
enum Rule { GAUSSIAN, FUZZY, NEAREST };

constexpr int QUAD = 4, WARP_ROWS = 32 * QUAD, SIDE = 32;

struct __align__(16) Quad { real at[QUAD]; };

DEVICE Quad load_quad(const real* from) { return *reinterpret_cast<const Quad*>(from); }
DEVICE void store_quad(real* to, const Quad& values) { *reinterpret_cast<Quad*>(to) = values; }
DEVICE int ceil_div(i64 count, int size) { return (int)((count + size - 1) / size); }

// Features are padded with zeros to a multiple of COLUMNS, and rows to one of WARP_ROWS.
// The members marked * are null unless moments follow.
struct Batch {
    real* by_feature;   // feature, row
    real* by_row;       // * row, feature
    real* table;        // component, row: squares, then shares
    unsigned* masks;    // * component, row / 32: the rows that pull
    real* multipliers;  // * row: what turns its entries in the table into pulls
    i64 count, step, n_features, n_components, width;  // width: the length of a component's vectors

    DEVICE int padded() const { return ceil_div(n_features, COLUMNS) * COLUMNS; }
};

// A block per WARP_ROWS x SIDE elements, transposed in shared memory. Bound by memory.
KERNEL stage_rows(Batch batch, Points points) {
    __shared__ real staged[SIDE][WARP_ROWS + 1];
    const int padded = batch.padded(), across = ceil_div(padded, SIDE);
    const int first = blockIdx.x % across * SIDE, side = smaller(SIDE, padded - first);
    const i64 first_row = (i64)(blockIdx.x / across) * WARP_ROWS;
    for (int i = threadIdx.x; i < side * WARP_ROWS; i += THREADS) {
        const i64 row = first_row + i / side, f = first + i % side;
        const real value = row < batch.count && f < batch.n_features ? points(row, f) : 0;
        staged[i % side][i / side] = value;
        if (batch.by_row) batch.by_row[row * padded + f] = value;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < side * WARP_ROWS; i += THREADS)
        batch.by_feature[(first + i / WARP_ROWS) * batch.step + first_row + i % WARP_ROWS] =
            staged[i / WARP_ROWS][i % WARP_ROWS];
}

// A warp takes one of `parts` jobs on WARP_ROWS rows, and each lane a Quad of those. The warps of
// a block mostly share their rows, and a warp's loads of parameters are broadcasts.
struct WarpJob {
    int part;
    i64 row;
    bool idle;

    DEVICE WarpJob(const Batch& batch, int parts) {
        const unsigned job = blockIdx.x * WARPS + warp();
        const i64 first = (i64)(job / parts) * WARP_ROWS;
        part = job % parts, row = first + lane() * QUAD, idle = first >= batch.count;
    }
};

// COLUMNS columns from `first` on, for a Quad of rows: 36 operations for every 3 loads.
DEVICE void triangular_columns(const Batch& batch, i64 row, const real* vectors, const real* factor, int first,
                               Quad (&y)[COLUMNS]) {
    const int d = (int)batch.n_features, depth = smaller(first + COLUMNS, d);
    const real *x = batch.by_feature + row, *panel = factor + (i64)first * d;
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
        const real offset = vectors[OFFSET * batch.width + first + j];
        y[j] = {{offset, offset, offset, offset}};
    }
#pragma unroll 2
    for (int f = 0; f < depth; ++f, x += batch.step, panel += COLUMNS) {
        const Quad values = load_quad(x), halves[2] = {load_quad(panel), load_quad(panel + QUAD)};
        const real centre = vectors[f];
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
            const real t = values.at[i] - centre;
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j) y[j].at[i] = fma(t, halves[j / QUAD].at[j % QUAD], y[j].at[i]);
        }
    }
}

// A job is a component. Bound by arithmetic.
KERNEL triangular_squares(Batch batch, const real* vectors, const real* factors, i64 n_factors) {
    const WarpJob job(batch, (int)batch.n_components);
    if (job.idle) return;
    vectors += job.part * 3 * batch.width, factors += job.part % n_factors * batch.n_features * batch.padded();
    Quad total = {}, y[COLUMNS];
    for (int first = 0; first < batch.n_features; first += COLUMNS) {
        triangular_columns(batch, job.row, vectors, factors, first, y);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j)
#pragma unroll
            for (int i = 0; i < QUAD; ++i) total.at[i] = fma(y[j].at[i], y[j].at[i], total.at[i]);
    }
    store_quad(batch.table + job.part * batch.step + job.row, total);
}

// A job is a panel of columns.
KERNEL whiten(Batch batch, const real* vectors, const real* factor, real* columns) {
    const WarpJob job(batch, batch.padded() / COLUMNS);
    if (job.idle) return;
    Quad y[COLUMNS];
    triangular_columns(batch, job.row, vectors, factor, job.part * COLUMNS, y);
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) store_quad(columns + (job.part * COLUMNS + j) * batch.step + job.row, y[j]);
}

// A job is PAD_COMPONENTS components: 192 operations for every 16 loads. Padding adds zeros.
KERNEL diagonal_squares(Batch batch, const real* vectors, const real* columns) {
    const WarpJob job(batch, ceil_div(batch.n_components, PAD_COMPONENTS));
    if (job.idle) return;
    const int first = job.part * PAD_COMPONENTS;
    Quad totals[PAD_COMPONENTS] = {};
    for (int start = 0; start < batch.n_features; start += QUAD) {
        Quad x[QUAD];
#pragma unroll
        for (int f = 0; f < QUAD; ++f) x[f] = load_quad(columns + (start + f) * batch.step + job.row);
#pragma unroll
        for (int j = 0; j < PAD_COMPONENTS; ++j) {
            const real* own = vectors + (first + j) * 3 * batch.width + start;
            const Quad centre = load_quad(own + CENTRE * batch.width), scale = load_quad(own + SCALE * batch.width),
                       offset = load_quad(own + OFFSET * batch.width);
#pragma unroll
            for (int f = 0; f < QUAD; ++f)
#pragma unroll
                for (int i = 0; i < QUAD; ++i) {
                    const real y = fma(x[f].at[i] - centre.at[f], scale.at[f], offset.at[f]);
                    totals[j].at[i] = fma(y, y, totals[j].at[i]);
                }
        }
    }
#pragma unroll
    for (int j = 0; j < PAD_COMPONENTS; ++j)
        if (first + j < batch.n_components) store_quad(batch.table + (first + j) * batch.step + job.row, totals[j]);
}

// The twin of backends.families.mixture.SoftLabels. All but the scores may be null.
struct SoftLabels {
    int* labels;
    real *scores, *confidences, *memberships;
};

DEVICE real cut_exp(real x, real cutoff) { return x > -cutoff ? our_exp(x) : 0; }

// A thread per row, and two coalesced passes over its column of the table: for the least cost, and
// for the shares. Bound by memory.
KERNEL shares(Batch batch, const real* constants, i64 rule, double m, double cutoff, double limit,
              const double* weights, double weight_scale, SoftLabels out) {
    if (thread_index() - lane() >= batch.count) return;
    const i64 row = thread_index(), step = batch.step;
    const int k = (int)batch.n_components;
    const bool real_row = row < batch.count, summing = batch.masks, squared = m == 2;
    real* column = batch.table + row;
    const real most = (real)limit, cut = (real)cutoff, power = rule == FUZZY ? (real)(1 / (m - 1)) : 0;
    const auto cost_of = [&](int j) { return smaller(column[j * step] + constants[j], most); };  // NaN too

    const real weight = !real_row ? 0 : weights ? (real)(weights[row] * weight_scale) : 1;
    real best = most, total = 0;
    int label = 0;
#pragma unroll 4
    for (int j = 0; j < k; ++j) {
        const real cost = cost_of(j);
        if (cost < best) best = cost, label = j;
    }
    for (int j = 0; j < k; ++j) {
        const real cost = cost_of(j);
        real share = j == label, ratio = 1;
        if (rule == GAUSSIAN) share = cut_exp((best - cost) * real(0.5), cut);
        if (rule == FUZZY) {
            share = ratio = cost == best ? 1 : best / cost;
            if (!squared && ratio > 0) share = cut_exp(our_log(ratio) * power, cut);
        }
        total += share;
        if (summing) {  // only the entries that the masks name are read again
            const bool pulls = share > 0 && weight > 0;
            const unsigned mask = __ballot_sync(WHOLE_WARP, pulls);
            if (pulls) column[j * step] = share * ratio;
            if (lane() == 0) batch.masks[(j * step + row) / 32] = mask;
        } else if (out.memberships) {
            column[j * step] = share;
        }
    }

    real score = best, factor = weight / total;
    if (rule == GAUSSIAN) score = our_log(total) - best * real(0.5);
    if (rule == FUZZY) {
        const real shrink = our_exp(our_log(total) * (real)-m);
        score = best * (shrink * total);
        if (summing) factor = shrink * weight;
    }
    if (!real_row) return;
    out.scores[row] = score;
    if (summing) {
        batch.multipliers[row] = factor;
        return;
    }
    out.labels[row] = label, out.confidences[row] = factor;
    for (int j = 0; j < k && out.memberships; ++j) out.memberships[row * k + j] = column[j * step] * factor;
}

// A thread owns a few sums of one component over one block, since each sum runs in row order.
// Neighbouring threads share the component, and so the rows that they visit and their loads.
struct MomentJob {
    int tile, component;
    i64 first, end;

    DEVICE MomentJob(const Batch& batch, int tiles) {
        const i64 pair = thread_index() / tiles;
        tile = (int)(thread_index() % tiles), component = (int)(pair % batch.n_components);
        first = pair / batch.n_components * BLOCK, end = smaller(first + BLOCK, batch.count);
    }

    // Calls visit(features, pull) for each row that pulls. It is one loop, not one per mask, so
    // that a warp takes as many turns as its busiest component has rows.
    template <class Visit>
    DEVICE void for_each_row(const Batch& batch, Visit visit) const {
        const real *entries = batch.table + component * batch.step + first, *multipliers = batch.multipliers + first;
        const unsigned* masks = batch.masks + (component * batch.step + first) / 32;
        const int padded = batch.padded(), words = ceil_div(end - first, 32);
        const real* rows = batch.by_row + first * padded;
        unsigned mask = 0;
        for (int word = -1;; mask &= mask - 1) {
            while (!mask && ++word < words) mask = masks[word];
            if (!mask) return;
            const int row = word * 32 + __ffs(mask) - 1;
            visit(rows + (i64)row * padded, entries[row] * multipliers[row]);
        }
    }
};

// Not inlined: a thread deposits up to 21 sums, once each.
__device__ __noinline__ void add_sum(Sums sums, int segment, i64 column, real value) {
    sums.deposit(column, value, -1, segment);
}

// A tile is a Quad of features.
KERNEL square_moments(Batch batch, const real* origins, Sums firsts, Sums products, i64 n_segments) {
    const int d = (int)batch.n_features;
    const MomentJob job(batch, ceil_div(d, QUAD));
    if (job.first >= batch.count) return;
    const int start = job.tile * QUAD;
    const Quad origin = load_quad(origins + job.component * batch.width + start);
    real total = 0, first[QUAD] = {}, second[QUAD] = {};
    job.for_each_row(batch, [&](const real* features, real pull) {
        const Quad x = load_quad(features + start);
        total += pull;
#pragma unroll
        for (int f = 0; f < QUAD; ++f) {
            const real t = x.at[f] - origin.at[f], u = t * pull;
            first[f] += u, second[f] = fma(t, u, second[f]);
        }
    });
    if (total == 0) return;
    const int segment = job.component % (int)n_segments;
#pragma unroll
    for (int f = 0; f < QUAD; ++f)
        if (start + f < d)
            add_sum(firsts, job.component, start + f, first[f]), add_sum(products, segment, start + f, second[f]);
    if (job.tile == 0) add_sum(firsts, job.component, d, total);
}

// A tile is QUAD x QUAD products of the lower triangle: 34 operations for every 4 loads.
KERNEL pair_moments(Batch batch, const real* origins, Sums firsts, Sums products, i64 n_segments) {
    const i64 d = batch.n_features;
    const int quads = ceil_div(d, QUAD);
    const MomentJob job(batch, quads * (quads + 1) / 2);
    if (job.first >= batch.count) return;
    int down = 0, across = job.tile;
    while (across > down) across -= ++down;
    down *= QUAD, across *= QUAD;
    origins += job.component * batch.width;
    const Quad origin_down = load_quad(origins + down), origin_across = load_quad(origins + across);
    real total = 0, first[QUAD] = {}, second[QUAD][QUAD] = {};
    job.for_each_row(batch, [&](const real* features, real pull) {
        const Quad x_down = load_quad(features + down), x_across = load_quad(features + across);
        total += pull;
#pragma unroll
        for (int g = 0; g < QUAD; ++g) {
            const real u = (x_across.at[g] - origin_across.at[g]) * pull;
            first[g] += u;
#pragma unroll
            for (int f = 0; f < QUAD; ++f) second[f][g] = fma(x_down.at[f] - origin_down.at[f], u, second[f][g]);
        }
    });
    if (total == 0) return;
    const int segment = job.component % (int)n_segments;
#pragma unroll
    for (int f = 0; f < QUAD; ++f) {
        const i64 line = down + f;
        if (line >= d) break;
        if (down == across) add_sum(firsts, job.component, line, first[f]);
#pragma unroll
        for (int g = 0; g < QUAD; ++g)
            if (across + g <= line) add_sum(products, segment, line * (line + 1) / 2 + across + g, second[f][g]);
    }
    if (job.tile == 0) add_sum(firsts, job.component, d, total);
}
