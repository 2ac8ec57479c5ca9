// Products of tall float64 blocks with sparse matrices, with each other and with small matrices.
// Each entry of a result is one chain of FMAs in index order. Memory bandwidth is the limit.
#include "common.cuh"

constexpr int TALL = 64, NARROW = 16, SHARE = 4, DEPTH = 32;
constexpr int MOST_INPUTS = 4;  // as in backends/blocks.py

struct __align__(16) Pair { double first, second; };

// One column of a row-major block.
struct Column {
    double* start;
    i64 step;

    DEVICE double& operator[](i64 row) const { return start[row * step]; }
};

// Blocks side by side. Those that are absent have no width.
struct Stack {
    double* blocks[MOST_INPUTS];
    i64 widths[MOST_INPUTS];

    DEVICE i64 width() const { return widths[0] + widths[1] + widths[2] + widths[3]; }

    // Past the last column, `start` is null.
    DEVICE Column column(i64 index) const {
        Column found{nullptr, 0};
#pragma unroll
        for (int i = 0; i < MOST_INPUTS; ++i) {
            if (index >= 0 && index < widths[i]) found = {blocks[i] + index, widths[i]};
            index -= widths[i];
        }
        return found;
    }
};

// A thread for two columns of a row, so the threads of a row read whole sectors of the block.
KERNEL sparse_product(const i64* indptr, const int* indices, const double* weights, i64 n_rows, i64 width,
                      const Pair* __restrict__ block, const Pair* base, const Pair* factors, Pair* out) {
    const i64 pairs = width / 2;
    for (i64 at = thread_index(); at < n_rows * pairs; at += thread_count()) {
        const i64 row = at / pairs, pair = at - row * pairs, end = indptr[row + 1];
        Pair total = base ? base[at] : Pair{0, 0};
        if (base && factors) total = {total.first * factors[pair].first, total.second * factors[pair].second};
#pragma unroll 4
        for (i64 entry = indptr[row]; entry < end; ++entry) {
            const Pair values = block[indices[entry] * pairs + pair];
            const double weight = weights[entry];
            total = {fma(values.first, weight, total.first), fma(values.second, weight, total.second)};
        }
        out[at] = total;
    }
}

// DEPTH terms of each sum in a TALL x NARROW tile of a result. A thread owns SHARE sums of one row.
// The spare column spreads transposing stores over the banks.
struct Terms {
    double tall[DEPTH][TALL + 1], narrow[DEPTH][NARROW];

    DEVICE static int row() { return threadIdx.x / (NARROW / SHARE); }
    DEVICE static int column() { return threadIdx.x % (NARROW / SHARE) * SHARE; }

    // From `depth` rows of a matrix with `width` columns, those from `first` on.
    DEVICE void stage_narrow(const double* rows, int depth, i64 first, i64 width) {
        const int j = threadIdx.x % NARROW;
        for (int term = threadIdx.x / NARROW; term < depth; term += THREADS / NARROW)
            narrow[term][j] = first + j < width ? rows[term * width + first + j] : 0;
    }

    DEVICE void add_to(double (&total)[SHARE], int depth) const {
        for (int term = 0; term < depth; ++term) {
            const double value = tall[term][row()];
#pragma unroll
            for (int j = 0; j < SHARE; ++j) total[j] = fma(narrow[term][column() + j], value, total[j]);
        }
    }
};

// A block for one tile of the result and one run of rows. Tiles of a run are neighbours in the grid,
// so they share its rows through the second-level cache.
KERNEL block_gram(Stack lefts, const double* right, i64 n_rows, i64 width, i64 run, double* partial) {
    __shared__ Terms terms;
    const i64 across = lefts.width(), n_narrow = (width + NARROW - 1) / NARROW, n_tall = (across + TALL - 1) / TALL;
    const i64 j0 = blockIdx.x % n_narrow * NARROW, i0 = blockIdx.x / n_narrow % n_tall * TALL;
    const i64 part = blockIdx.x / n_narrow / n_tall, end = smaller(n_rows, (part + 1) * run);
    const i64 i = i0 + Terms::row(), j = j0 + Terms::column();
    const bool wanted = i < across && j < width;
    const Column source = lefts.column(i0 + threadIdx.x % TALL);
    double total[SHARE] = {};
    for (i64 first = part * run; first < end; first += DEPTH) {
        const int depth = (int)smaller<i64>(DEPTH, end - first);
        __syncthreads();  // the previous terms have been read
        if (source.start)
            for (int term = threadIdx.x / TALL; term < depth; term += THREADS / TALL)
                terms.tall[term][threadIdx.x % TALL] = source[first + term];
        terms.stage_narrow(right + first * width, depth, j0, width);
        __syncthreads();
        if (wanted) terms.add_to(total, depth);
    }
    if (wanted)
#pragma unroll
        for (int k = 0; k < SHARE; ++k) partial[(part * across + i) * width + j + k] = total[k];
}

// A thread for each entry.
KERNEL add_runs(const double* __restrict__ partial, i64 n_runs, i64 size, double* out) {
    for (i64 at = thread_index(); at < size; at += thread_count()) {
        double total = 0;
#pragma unroll 16
        for (i64 part = 0; part < n_runs; ++part) total += partial[part * size + at];
        out[at] = total;
    }
}

// A block for each tile of the result.
KERNEL_OF_BLOCKS(4) block_update(Stack blocks, const double* coefficients, i64 n_rows, Stack outs) {
    __shared__ Terms terms;
    const i64 across = blocks.width(), width = outs.width(), n_narrow = (width + NARROW - 1) / NARROW;
    const i64 j0 = blockIdx.x % n_narrow * NARROW, i0 = blockIdx.x / n_narrow * TALL;
    const Column out = outs.column(j0 + Terms::column());
    const bool wanted = out.start && i0 + Terms::row() < n_rows;
    double total[SHARE] = {};
    for (i64 first = 0; first < across; first += DEPTH) {
        const int depth = (int)smaller<i64>(DEPTH, across - first);
        const Column source = blocks.column(first + threadIdx.x % DEPTH);
        __syncthreads();  // the previous terms have been read
        if (source.start)
            for (int i = threadIdx.x / DEPTH; i < TALL && i0 + i < n_rows; i += THREADS / DEPTH)
                terms.tall[threadIdx.x % DEPTH][i] = source[i0 + i];
        terms.stage_narrow(coefficients + first * width, depth, j0, width);
        __syncthreads();
        if (wanted) terms.add_to(total, depth);
    }
    if (!wanted) return;
    Pair* to = reinterpret_cast<Pair*>(&out[i0 + Terms::row()]);
    to[0] = {total[0], total[1]};
    to[1] = {total[2], total[3]};
}
