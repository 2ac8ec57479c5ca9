// The fused pass of soft clustering: the twin of backends/cpu/mixture/. A block takes its rows a
// stretch at a time through mixture.cuh, and keeps its sums in registers, so neither the table of
// rows by components nor any partial sum reaches global memory.
#include "mixture.cuh"
#include "sums.cuh"

constexpr int BLOCK = 1024;  // as in backends/families/mixture.py
constexpr int RESIDENT = sizeof(real) == 4 ? 2 : 1;  // blocks, which leaves the E-step enough registers

// An entry for each row. All but the scores may be null.
struct RowResults {
    int* labels;
    real *scores, *confidences, *memberships, *least, *totals;
};

// Stages rows that are too wide for shared memory: a block per stretch. Bound by memory.
KERNEL stage_rows(Points points, Components model, Layout layout) {
    Stretch(model, layout, blockIdx.x * layout.stretch).stage(points);
}

// Each row's label, score and shares: a block per stretch of at most THREADS / QUAD rows. If the
// components take several groups, their costs are computed twice: for the least, then for the shares.
KERNEL_OF_BLOCKS(RESIDENT) soft_labels(Points points, Components model, Layout layout, double m, double cutoff, RowResults out) {
    const Sharing sharing(model.rule, m, cutoff);
    const int k = (int)model.k, group = (int)layout.group, own = threadIdx.x / QUAD, part = threadIdx.x % QUAD;
    const i64 at = blockIdx.x * layout.stretch + own;
    const bool has_row = own < layout.stretch && at < points.n_rows;
    Normaliser row;
    if (!WIDE) Stretch(model, layout, at - own).stage(points);
    for (int turn = 0; turn < 2; ++turn)
        for (int first = 0; first < k; first += group) {
            const Stretch stretch(model, layout, blockIdx.x * layout.stretch);
            const RowEntries line = {stretch.table + own, stretch.step, first, smaller(group, k - first)};
            if (turn == 0 || group < k) {
                __syncthreads();
                stretch.fill_costs(first, line.count);
                __syncthreads();
            }
            if (own >= stretch.length) continue;
            if (turn == 0) line.find_least(row);
            else sharing.share(line, row, false);
            if (turn == 1 && has_row && out.memberships)
                for (int j = part; j < line.count; j += QUAD) out.memberships[at * k + first + j] = line.entries[j * line.step];
        }
    __syncwarp();
    if (!has_row) return;
    if (out.memberships)
        for (int j = part; j < k; j += QUAD) out.memberships[at * k + j] *= 1 / row.total;
    if (part) return;
    out.labels[at] = row.label, out.scores[at] = sharing.score(row);
    if (out.confidences) out.confidences[at] = 1 / row.total;
    if (out.totals) out.least[at] = row.least, out.totals[at] = row.total;
}

// A component's sums take `n_tiles` threads. Products are pooled if they have one segment.
struct MomentPlan {
    const real* origins;
    const double* weights;  // or null
    i64 n_tiles, n_segments;
};

// Not inlined: a thread deposits up to 153 sums, once each.
__device__ __noinline__ void add_sum(Sums sums, int segment, int column, real value) { sums.deposit(column, value, -1, segment); }

template <int N>
DEVICE void load_values(real (&values)[N], const real* from) {
#pragma unroll
    for (int f = 0; f < N; f += QUAD) {
        const Quad quad = load_quad(from + f);
#pragma unroll
        for (int i = 0; i < QUAD; ++i) values[f + i] = quad.at[i];
    }
}

template <int N>
DEVICE void differences(real (&t)[N], const real* x, const real (&origin)[N]) {
    load_values(t, x);
#pragma unroll
    for (int f = 0; f < N; ++f) t[f] -= origin[f];
}

// The rows of a stretch that one thread's component is responsible for.
struct Responsibilities {
    const real *values, *rows;
    int stride;
    unsigned mask;  // of 32 rows

    template <class Visit>
    DEVICE void for_each(Visit visit) const {
        for (unsigned left = mask; left; left &= left - 1) {
            const int row = __ffs(left) - 1;
            visit(rows + row * stride, values[row]);
        }
    }
};

// A tile holds one thread's sums of one component. This one has the squares of COLUMNS features.
struct SquareTile {
    int start;
    real count = 0, firsts[COLUMNS] = {}, squares[COLUMNS] = {};

    DEVICE SquareTile(int tile, int) : start(tile * COLUMNS) {}

    DEVICE void add(const Responsibilities& rows, const real* origins) {
        real origin[COLUMNS], t[COLUMNS];
        load_values(origin, origins + start);
        rows.for_each([&](const real* x, real r) {
            differences(t, x + start, origin);
            count += r;
#pragma unroll
            for (int f = 0; f < COLUMNS; ++f) firsts[f] += t[f] * r, squares[f] = fma(t[f], t[f] * r, squares[f]);
        });
    }

    template <class First, class Product>
    DEVICE void close(int d, First first, Product product) const {
        if (start == 0) first(d, count);
#pragma unroll
        for (int f = 0; f < COLUMNS; ++f)
            if (start + f < d) first(start + f, firsts[f]), product(start + f, squares[f]);
    }
};

// The lower triangle of products is cut into triangles of SIDE features along its diagonal, which
// are the first tiles, and rectangles of SIDE x SIDE / 2 below them. At a side of 16 those take 185
// and 160 operations for each row, and 5 and 7 loads.
template <int SIDE>
struct PairTile {
    static constexpr int HALF = SIDE > QUAD ? SIDE / 2 : SIDE, TRIANGLE = SIDE * (SIDE + 1) / 2;
    static constexpr int SIZE = TRIANGLE + SIDE > SIDE * HALF ? TRIANGLE + SIDE : SIDE * HALF;
    int down, across;  // the first features of its lines and of its columns
    real count = 0, sums[SIZE] = {};  // a triangle's products are followed by its first moments

    DEVICE PairTile(int tile, int d) {
        down = across = tile * SIDE;
        if (down < d) return;
        across = (tile - ceil_div(d, SIDE)) * HALF;
        for (down = SIDE; across >= down; down += SIDE) across -= down;
    }

    DEVICE void add(const Responsibilities& rows, const real* origins) {
        real origin[SIDE], t[SIDE];
        load_values(origin, origins + down);
        if (down == across) {
            rows.for_each([&](const real* x, real r) {
                differences(t, x + down, origin);
                count += r;
#pragma unroll
                for (int g = 0; g < SIDE; ++g) {
                    const real u = t[g] * r;
                    sums[TRIANGLE + g] += u;
#pragma unroll
                    for (int f = g; f < SIDE; ++f) sums[f * (f + 1) / 2 + g] = fma(t[f], u, sums[f * (f + 1) / 2 + g]);
                }
            });
            return;
        }
        real origin_across[HALF], t_across[HALF];
        load_values(origin_across, origins + across);
        rows.for_each([&](const real* x, real r) {
            differences(t, x + down, origin), differences(t_across, x + across, origin_across);
            count += r;
#pragma unroll
            for (int g = 0; g < HALF; ++g)
#pragma unroll
                for (int f = 0; f < SIDE; ++f) sums[f * HALF + g] = fma(t[f], t_across[g] * r, sums[f * HALF + g]);
        });
    }

    template <class First, class Product>
    DEVICE void close(int d, First first, Product product) const {
        if (down == 0) first(d, count);
#pragma unroll
        for (int f = 0; f < SIDE; ++f) {
            const int line = down + f, start = (int)((i64)line * (line + 1) / 2) + across;
            if (line >= d) break;
            if (down == across) first(line, sums[TRIANGLE + f]);
#pragma unroll
            for (int g = 0; g < SIDE; ++g)
                if (down == across ? g <= f : g < HALF) product(start + g, down == across ? sums[f * (f + 1) / 2 + smaller(g, f)] : sums[f * HALF + g % HALF]);
        }
    }
};

// Turns the costs of a stretch into responsibilities. Rows past the end
// weigh nothing. If no one block sees every component, `soft_labels` has left the rows' normalisers
// in `known`. Otherwise they are computed here, and `known` receives the scores.
DEVICE void find_responsibilities(const Stretch& stretch, const Sharing& sharing, RowEntries line, i64 n_rows,
                                  const double* weights, double weight_scale, const RowResults& known) {
    const i64 first = stretch.first_row;
    for (int own = unhoisted(threadIdx.x) / QUAD; own < stretch.length; own += THREADS / QUAD) {
        const i64 at = smaller(first + own, n_rows - 1);
        const real weight = first + own >= n_rows ? 0 : weights ? (real)(weights[at] * weight_scale) : 1;
        line.entries = stretch.table + own;
        Normaliser row;
        if (known.totals) row.least = known.least[at], row.label = known.labels[at];
        else line.find_least(row);
        sharing.share(line, row, true);
        if (known.totals) row.total = known.totals[at];
        else if (first + own < n_rows && line.part() == 0) known.scores[at] = sharing.score(row);
        const real factor = sharing.factor(row, weight);
        for (int j = line.part(); j < line.count; j += QUAD) line.entries[j * line.step] = weight > 0 ? line.entries[j * line.step] * factor : 0;
    }
}

// A block takes BLOCK rows and one group of components, and a thread one tile of one component, since
// each sum runs in row order. Neighbouring lanes take neighbouring components, so that their loads of
// a row are broadcasts. It is worked out again wherever it is needed, which saves registers.
struct MomentJob {
    i64 first_row;
    int n_rows, first, count, j, tile;  // the group starts at component `first`, and the thread has first + j
    bool idle;

    DEVICE MomentJob(const Points& points, const Components& model, const Layout& layout, const MomentPlan& plan, int round) {
        const unsigned block = unhoisted(blockIdx.x), group = unhoisted((int)layout.group), groups = ceil_div((int)model.k, group);
        first_row = (i64)(block / groups) * BLOCK, n_rows = (int)smaller(points.n_rows - first_row, (i64)BLOCK);
        first = block % groups * group, count = smaller((int)group, (int)model.k - first);
        const unsigned job = round + threadIdx.x;
        idle = job >= count * plan.n_tiles, j = job % count, tile = idle ? 0 : job / count;
    }
};

// If a group has more tiles than the block has threads, the stretch is all BLOCK rows, and its table
// serves several rounds. Bound by arithmetic.
template <class Tile>
DEVICE void soft_moments(const Points& points, const Components& model, const Layout& layout, double m, double cutoff,
                         const RowResults& known, const MomentPlan& plan, double weight_scale, const Sums& firsts, const Sums& products) {
    for (int round = 0; round < layout.group * plan.n_tiles; round += THREADS) {
        const auto own_job = [&] { return MomentJob(points, model, layout, plan, round); };
        Tile tile(own_job().tile, (int)model.d);
        for (int start = 0; start < own_job().n_rows; start += (int)layout.stretch) {
            if (round == 0) {
                const MomentJob job = own_job();
                const Stretch stretch(model, layout, job.first_row + start);
                __syncthreads();
                if (!WIDE) stretch.stage(points);
                stretch.fill_costs(job.first, job.count);
                __syncthreads();
                find_responsibilities(stretch, Sharing(model.rule, m, cutoff), {nullptr, stretch.step, job.first, job.count}, points.n_rows,
                                      plan.weights, weight_scale, known);
                __syncthreads();
            }
            const MomentJob job = own_job();
            const Stretch stretch(model, layout, job.first_row + start);
            for (int row = 0; row < smaller(stretch.length, job.n_rows - start); row += 32) {
                Responsibilities rows = {stretch.table + job.j * stretch.step + row, stretch.rows + row * stretch.stride, stretch.stride, 0};
#pragma unroll 8
                for (int i = 0; i < 32; ++i) rows.mask |= (unsigned)(!job.idle && rows.values[i] > 0) << i;
                // Lanes that each skip their own zeros load different rows, which pays only if they skip most.
                if (__any_sync(WHOLE_WARP, __popc(rows.mask) > 16) && !job.idle) rows.mask = ~0u;
                if (rows.mask) tile.add(rows, plan.origins + (job.first + job.j) * model.width);
            }
        }
        const MomentJob job = own_job();
        const int component = job.first + job.j;
        if (tile.count > 0)
            tile.close(
                (int)model.d, [&](int column, real sum) { add_sum(firsts, component, column, sum); },
                [&](int column, real sum) { add_sum(products, plan.n_segments > 1 ? component : 0, column, sum); });
    }
}

#define MOMENT_PARAMETERS \
    Points points, Components model, Layout layout, double m, double cutoff, RowResults known, MomentPlan plan, double weight_scale, Sums firsts, Sums products
#define MOMENT_ARGUMENTS points, model, layout, m, cutoff, known, plan, weight_scale, firsts, products

// The sums of the largest tiles take 153 of a thread's 255 registers, so float64 gets half that side.
// The compiler keeps a few scalars in local memory, none of them within the loops over features or rows.
constexpr int LARGE_SIDE = sizeof(real) == 4 ? 16 : 8;
KERNEL_OF_BLOCKS(RESIDENT) square_moments(MOMENT_PARAMETERS) { soft_moments<SquareTile>(MOMENT_ARGUMENTS); }
KERNEL_OF_BLOCKS(1) small_pair_moments(MOMENT_PARAMETERS) { soft_moments<PairTile<LARGE_SIDE / 2>>(MOMENT_ARGUMENTS); }
KERNEL_OF_BLOCKS(1) large_pair_moments(MOMENT_PARAMETERS) { soft_moments<PairTile<LARGE_SIDE>>(MOMENT_ARGUMENTS); }
