// The E-step on a stretch of rows: their costs under a group of components, and their shares. The
// table of rows by components lives in shared memory. backends/families/mixture.py defines the
// arithmetic, and backends/cuda/mixture.py chooses the sizes.
#pragma once
#include "elementary.cuh"

constexpr int COLUMNS = 8;  // as in backends/families/mixture.py
enum Vectors { CENTRE, SCALE, OFFSET };
enum Form { DIAGONAL, TRIANGULAR, WHITENED };
enum Rule { GAUSSIAN, FUZZY, NEAREST };
constexpr real COST_LIMIT = (real)(sizeof(real) == 4 ? 0x1p120 : 0x1p1000);

constexpr int QUAD = 4;
struct __align__(16) Quad { real at[QUAD]; };

DEVICE Quad load_quad(const real* from) { return *reinterpret_cast<const Quad*>(from); }
DEVICE void store_quad(real* to, const Quad& values) { *reinterpret_cast<Quad*>(to) = values; }
DEVICE int ceil_div(int count, int size) { return (count + size - 1) / size; }

// Hides a value from the compiler, which would otherwise compute all that follows from it before the
// loop over stretches, and keep the results in registers that the sums need.
DEVICE int unhoisted(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

// The twin of PackedComponents. `width` is the padded length of a component's vectors.
struct Components {
    const real *constants, *vectors, *factors;
    i64 rule, form, k, d, width, n_vectors, n_factors;
};

// A block holds `stretch` rows and `group` components at a time. Staged rows are `stride` apart.
// If WIDE, rows are too wide for shared memory, and are staged beforehand in `rows` and `whitened`.
struct Layout {
    real *rows, *whitened;
    i64 stretch, group, stride;
};

// COLUMNS columns of the triangular form for QUAD rows, which are `step` apart.
struct Panel {
    real y[COLUMNS][QUAD];

    // Adds features f to f + 3. Feature f + i meets only the columns from FIRST + i on, since the
    // factor is zero below its diagonal.
    template <int FIRST>
    DEVICE void add(const real* x, int step, const real* centres, const real* panel, int f, int d) {
        const Quad centre = load_quad(centres + f);
        Quad values[QUAD];
#pragma unroll
        for (int r = 0; r < QUAD; ++r) values[r] = load_quad(x + r * step + f);
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
            if (FIRST >= 0 && f + i >= d) break;
            const real* line = panel + (i64)f * COLUMNS + i * COLUMNS;
            const Quad halves[2] = {load_quad(line), load_quad(line + QUAD)};
#pragma unroll
            for (int r = 0; r < QUAD; ++r) {
                const real t = values[r].at[i] - centre.at[i];
#pragma unroll
                for (int j = 0; j < COLUMNS; ++j)
                    if (j >= FIRST + i) y[j][r] = fma(t, halves[j / QUAD].at[j % QUAD], y[j][r]);
            }
        }
    }

    // The columns from `first` on: 144 operations for every 13 loads.
    DEVICE Panel(const real* x, int step, int d, const real* vectors, int width, const real* factor, int first) {
        const real* panel = factor + first * d;
        const Quad offsets[2] = {load_quad(vectors + OFFSET * width + first), load_quad(vectors + OFFSET * width + first + QUAD)};
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j)
#pragma unroll
            for (int r = 0; r < QUAD; ++r) y[j][r] = offsets[j / QUAD].at[j % QUAD];
#pragma unroll 1
        for (int f = 0; f < first; f += QUAD) add<-QUAD>(x, step, vectors, panel, f, d);
        add<0>(x, step, vectors, panel, first, d);
        if (first + QUAD < d) add<QUAD>(x, step, vectors, panel, first + QUAD, d);
    }
};

// What a row's shares are measured against. QUAD neighbouring lanes serve one row, and hold the same.
struct Normaliser {
    real least = COST_LIMIT, total = 0;
    int label = 0;
};

// Every thread of the block calls each method. A caller puts a barrier between `fill_costs` and its
// use of the table, and between that use and the next `stage` or `fill_costs`.
struct Stretch {
    const Components& model;
    i64 first_row;
    real *rows, *whitened, *table;  // the table has a line of `step` entries for each component
    int length, stride, step, d, width;

    DEVICE Stretch(const Components& model, const Layout& layout, i64 first_row)
        : model(model), first_row(first_row), length(unhoisted((int)layout.stretch)), stride(unhoisted((int)layout.stride)),
          step(length + 1), d(unhoisted((int)model.d)), width(unhoisted((int)model.width)) {
        const int size = WIDE ? 0 : length * stride;
        rows = dynamic_shared<real>(), whitened = rows + size * (model.form == WHITENED), table = whitened + size;
        if (WIDE) rows = layout.rows + first_row * stride, whitened = layout.whitened + first_row * stride;
    }

    DEVICE const real* vectors_of(int j) const { return model.vectors + (i64)j * (3 * width); }

    // Copies rows in the working precision, padded with zeros, and whitens them if the form says so.
    DEVICE void stage(const Points& points) const {
        const int quads = width / QUAD;
        for (int i = unhoisted(threadIdx.x); i < length * quads; i += THREADS) {
            const int row = i / quads, f = i % quads * QUAD;
            Quad values = {};
            if (first_row + row < points.n_rows && f < d) {
                points.read(values.at, [&](int e) { return Cell{first_row + row, smaller(f + e, d - 1)}; });
#pragma unroll
                for (int e = 1; e < QUAD; ++e) values.at[e] = f + e < d ? values.at[e] : 0;
            }
            store_quad(rows + row * stride + f, values);
        }
        __syncthreads();
        if (model.form != WHITENED) return;
        const int apart = length / QUAD;
        for (int job = unhoisted(threadIdx.x); job < apart * ceil_div(d, COLUMNS); job += THREADS) {
            const int at = job % apart * stride, column = job / apart * COLUMNS;
            const Panel panel(rows + at, apart * stride, d, vectors_of((int)model.n_vectors - 1), width, model.factors, column);
#pragma unroll
            for (int r = 0; r < QUAD; ++r)
#pragma unroll
                for (int j = 0; j < COLUMNS; ++j) whitened[at + r * apart * stride + column + j] = panel.y[j][r];
        }
        __syncthreads();
    }

    // The costs under `count` components from `first` on. A thread takes QUAD rows, and one
    // component if they are triangular, or else QUAD. Neighbouring lanes share their components, so
    // their loads of parameters are broadcasts. Bound by arithmetic.
    DEVICE void fill_costs(int first, int count) const {
        const int apart = length / QUAD, together = model.form == TRIANGULAR ? 1 : QUAD;
        for (int job = unhoisted(threadIdx.x); job < apart * ceil_div(count, together); job += THREADS) {
            const int row = job % apart, j = job / apart * together;
            if (model.form == TRIANGULAR) triangular_costs(row, first, j);
            else diagonal_costs(row, first, j, count);
        }
    }

    DEVICE void keep_costs(int row, int first, int j, const real (&squares)[QUAD]) const {
#pragma unroll
        for (int r = 0; r < QUAD; ++r)  // NaN becomes the limit too
            table[j * step + row + r * (length / QUAD)] = smaller(squares[r] + model.constants[first + j], COST_LIMIT);
    }

    DEVICE void triangular_costs(int row, int first, int j) const {
        real squares[QUAD] = {};
#pragma unroll 1
        for (int column = 0; column < d; column += COLUMNS) {
            const int own = unhoisted(first + j);
            const real* factor = model.factors + (i64)(model.n_factors > 1 ? own : 0) * (d * ceil_div(d, COLUMNS) * COLUMNS);
            const Panel panel(rows + unhoisted(row) * stride, length / QUAD * stride, d, vectors_of(own), width, factor, column);
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
                for (int r = 0; r < QUAD; ++r) squares[r] = fma(panel.y[c][r], panel.y[c][r], squares[r]);
        }
        keep_costs(row, first, j, squares);
    }

    // 192 operations for every 16 loads.
    DEVICE void diagonal_costs(int row, int first, int j, int count) const {
        real squares[QUAD][QUAD] = {};
#pragma unroll 1
        for (int f = 0; f < d; f += QUAD) {
            Quad x[QUAD];
#pragma unroll
            for (int r = 0; r < QUAD; ++r) x[r] = load_quad(whitened + (row + r * (length / QUAD)) * stride + f);
#pragma unroll
            for (int c = 0; c < QUAD; ++c) {
                if (c == 2 && j + c >= count) break;  // one component past the last is padding
                const real* own = vectors_of(first + j) + c * 3 * width + f;
                const Quad centre = load_quad(own + CENTRE * width), scale = load_quad(own + SCALE * width),
                           offset = load_quad(own + OFFSET * width);
#pragma unroll
                for (int i = 0; i < QUAD; ++i)
#pragma unroll
                    for (int r = 0; r < QUAD; ++r) {
                        const real y = fma(x[r].at[i] - centre.at[i], scale.at[i], offset.at[i]);
                        squares[c][r] = fma(y, y, squares[c][r]);
                    }
            }
        }
#pragma unroll
        for (int c = 0; c < QUAD; ++c)
            if (j + c < count) keep_costs(row, first, j + c, squares[c]);
    }
};

// One row's entries in the table, for `count` components from `first` on. Each of the row's QUAD
// lanes takes every fourth component, and the whole warp calls each method.
struct RowEntries {
    real* entries;
    int step, first, count;

    DEVICE int part() const { return threadIdx.x % QUAD; }

    // A tie goes to the lower component.
    DEVICE void find_least(Normaliser& row) const {
        for (int j = part(); j < count; j += QUAD)
            if (entries[j * step] < row.least) row.least = entries[j * step], row.label = first + j;
        for (int mask = 1; mask < QUAD; mask *= 2) {
            const real least = __shfl_xor_sync(WHOLE_WARP, row.least, mask);
            const int label = __shfl_xor_sync(WHOLE_WARP, row.label, mask);
            if (least < row.least || (least == row.least && label < row.label)) row.least = least, row.label = label;
        }
    }
};

// A Rule with its parameters.
struct Sharing {
    int rule;
    bool squared;  // whether m is 2, where a share is the ratio itself
    real m, power, cutoff;

    DEVICE Sharing(i64 rule, double m, double cutoff)
        : rule((int)rule), squared(m == 2), m((real)m), power(rule == FUZZY ? (real)(1 / (m - 1)) : 0), cutoff((real)cutoff) {}

    DEVICE real cut_exp(real x) const { return x > -cutoff ? our_exp(x) : 0; }

    // Turns costs into shares, and adds those to the row's total in component order. For moments, a
    // fuzzy share is stored times its ratio.
    DEVICE void share(const RowEntries& line, Normaliser& row, bool for_moments) const {
        for (int j = line.part(); j - line.part() < line.count; j += QUAD) {
            real share = 0, ratio = 1;
            if (j < line.count) {
                const real cost = line.entries[j * line.step];
                if (rule == GAUSSIAN) share = cut_exp((row.least - cost) * real(0.5));
                if (rule == NEAREST) share = line.first + j == row.label;
                if (rule == FUZZY) {
                    share = ratio = cost == row.least ? 1 : row.least / cost;
                    if (!squared && ratio > 0) share = cut_exp(our_log(ratio) * power);
                }
                line.entries[j * line.step] = for_moments ? share * ratio : share;
            }
#pragma unroll
            for (int part = 0; part < QUAD; ++part) row.total += __shfl_sync(WHOLE_WARP, share, lane() - line.part() + part);
        }
    }

    DEVICE real fuzzy_factor(const Normaliser& row) const { return our_exp(our_log(row.total) * -m); }

    // What turns a row's entries for moments into responsibilities.
    DEVICE real factor(const Normaliser& row, real weight) const { return rule == FUZZY ? fuzzy_factor(row) * weight : weight / row.total; }

    DEVICE real score(const Normaliser& row) const {
        if (rule == GAUSSIAN) return our_log(row.total) - row.least * real(0.5);
        return rule == FUZZY ? row.least * (fuzzy_factor(row) * row.total) : row.least;
    }
};
