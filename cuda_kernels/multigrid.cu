// One level of smoothed-aggregation multigrid; see families/multigrid.py for the definitions.
// Unless a kernel says otherwise, a thread takes a row, and memory bandwidth is the limit.
#include "graph.cuh"

KERNEL smoother(Graph matrix, const double* smooth, double damping, double dominant, double* steps, double* weights,
                double* heaviest) {
    for (i64 row = thread_index(); row < matrix.n_columns; row += thread_count()) {
        const i64 first = matrix.indptr[row], end = matrix.indptr[row + 1];
        double total = 0, most = 0, own = 0;
        for (i64 at = first; at < end; ++at) {
            const double term = matrix.weights[at] * smooth[matrix.indices[at]];
            total += fabs(term), most = larger(-term, most), own = larger(term, own);
        }
        const double step = total > 0 ? damping * smooth[row] / total : 0;
        steps[row] = total > 0 ? step : 1;
        heaviest[row] = total - own > dominant * own ? most * smooth[row] : 0;
        for (i64 at = first; at < end; ++at) weights[at] = (matrix.indices[at] == row) - step * matrix.weights[at];
    }
}

// The aggregate that each row would found. Rows take their sets in row order, if no member is taken.
//
// A round does that for many rows at once. Each waiting row claims its members, and the lowest
// claim wins. A row that wins them all has no earlier rival left, so the serial order would give it
// its set too, and the lowest waiting row always wins.
struct Sets {
    const i64* indptr;
    int* members;  // for each entry, its column if the edge is strong, and otherwise its row
    bool* is_waiting;
    int* founders;  // of each node's aggregate, or -1
    i64 n_rows;

    // Whether `holds` for the row and for each of its members. It stops at the first failure.
    template <class Test>
    DEVICE bool all(i64 row, Test holds) const {
        for (i64 at = indptr[row]; at < indptr[row + 1]; ++at)
            if (members[at] != row && !holds(members[at])) return false;
        return holds(row);
    }

    DEVICE bool is_free(i64 row) const { return all(row, [&](i64 node) { return founders[node] < 0; }); }

    DEVICE void take(i64 row) const {
        all(row, [&](i64 node) { return founders[node] = (int)row, true; });
        is_waiting[row] = false;
    }
};

// Later rounds make lower claims, so the old ones need no clearing.
DEVICE i64 claim_of(i64 row, i64 round) { return row - (round << 32); }

KERNEL list_strong(Graph matrix, const double* smooth, const double* heaviest, double share, Sets sets) {
    for (i64 row = thread_index(); row < sets.n_rows; row += thread_count()) {
        bool any_strong = false;
        for (i64 at = matrix.indptr[row]; at < matrix.indptr[row + 1]; ++at) {
            const int other = matrix.indices[at];
            const double weight = -matrix.weights[at] * smooth[other] * smooth[row];
            const bool is_strong = weight > share * larger(heaviest[row], heaviest[other]);
            sets.members[at] = is_strong ? other : (int)row;
            any_strong |= is_strong;
        }
        sets.is_waiting[row] = any_strong && heaviest[row] != 0;
    }
}

KERNEL claim_sets(Sets sets, i64 round, i64* claims) {
    for (i64 row = thread_index(); row < sets.n_rows; row += thread_count()) {
        if (!sets.is_waiting[row]) continue;
        if (sets.is_free(row)) sets.all(row, [&](i64 node) { return atomicMin(claims + node, claim_of(row, round)), true; });
        else sets.is_waiting[row] = false;
    }
}

KERNEL take_claimed(Sets sets, i64 round, const i64* claims) {
    for (i64 row = thread_index(); row < sets.n_rows; row += thread_count())
        if (sets.is_waiting[row] && sets.all(row, [&](i64 node) { return claims[node] == claim_of(row, round); }))
            sets.take(row);
}

// One thread does all the work, for graphs in which each row depends on the one before.
KERNEL take_in_order(Sets sets, i64 first, i64 stop) {
    if (threadIdx.x) return;
    for (i64 row = first; row < stop; ++row)
        if (sets.is_waiting[row] && sets.is_free(row)) sets.take(row);
}

// `counts` has the number of founders up to each row, that row included.
KERNEL_OF_BLOCKS(4) join_aggregates(Graph matrix, const double* smooth, const double* heaviest, double share,
                                    const int* founders, const int* counts, int* labels) {
    for (i64 row = thread_index(); row < matrix.n_columns; row += thread_count()) {
        i64 node = row;
        while (founders[node] < 0 && heaviest[node] > 0) {
            double best = share * heaviest[node];
            int target = -1;
            for (i64 at = matrix.indptr[node]; at < matrix.indptr[node + 1]; ++at) {
                const int other = matrix.indices[at];
                const double weight = -matrix.weights[at] * smooth[other] * smooth[node];
                if (weight > best && (founders[other] >= 0 || share * heaviest[other] >= weight)) best = weight, target = other;
            }
            if (target < 0 || (founders[target] < 0 && heaviest[target] <= heaviest[node])) break;
            node = target;
        }
        labels[row] = founders[node] < 0 ? -1 : counts[founders[node]] - 1;
    }
}

// The terms of rows `first` to `stop` of a product, in the order of the defining sums, each with its
// cell of the result. A warp takes a row, and a thread one entry of `left`.
KERNEL list_terms(Graph left, Graph right, i64 first, i64 stop, const i64* terms_before, i64* cells, double* terms) {
    const i64 offset = terms_before[left.indptr[first]];
    for (i64 row = first + thread_index() / 32; row < stop; row += thread_count() / 32)
        for (i64 entry = left.indptr[row] + lane(); entry < left.indptr[row + 1]; entry += 32) {
            const i64 middle = left.indices[entry];
            for (i64 at = right.indptr[middle], to = terms_before[entry] - offset; at < right.indptr[middle + 1]; ++at, ++to)
                cells[to] = row << 31 | right.indices[at], terms[to] = left.weights[entry] * right.weights[at];
        }
}

// A thread for each place in `order`, a stable sort of the cells. The thread at a cell's first term
// adds them all, and leaves the sum in that term's place. No other thread reads them.
KERNEL add_terms(i64 n_terms, const i64* order, const i64* cells, double* terms, bool* is_first) {
    for (i64 place = thread_index(); place < n_terms; place += thread_count()) {
        const i64 own = order[place], cell = cells[own];
        is_first[own] = place == 0 || cells[order[place - 1]] != cell;
        if (!is_first[own]) continue;
        double total = 0;
        for (i64 at = place; at < n_terms && cells[order[at]] == cell; ++at) total += terms[order[at]];
        terms[own] = total;
    }
}
