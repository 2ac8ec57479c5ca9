// Merging graphs, and finding their connected components. Both are bound by the latency of memory.
#include "graph.cuh"
#include "sets.cuh"

enum Merge { MEAN, UNION, MUTUAL, FUZZY };

// A thread per row. Without out.indices, it only counts the row's edges, into out.indptr[row + 1].
KERNEL merge_rows(i64 n_rows, Graph first, Graph second, i64 how, Graph out) {
    constexpr int PAST = 0x7fffffff;
    for (i64 row = thread_index(); row < n_rows; row += thread_count()) {
        const i64 a_end = first.indptr[row + 1], b_end = second.indptr[row + 1];
        i64 a = first.indptr[row], b = second.indptr[row], at = out.indices ? out.indptr[row] : 0;
        while (a < a_end || b < b_end) {
            const int i = a < a_end ? first.indices[a] : PAST, j = b < b_end ? second.indices[b] : PAST;
            const bool kept = how != MUTUAL || i == j;
            if (kept && out.indices) {
                const double x = i <= j ? first.weights[a] : 0, y = j <= i ? second.weights[b] : 0;
                out.indices[at] = smaller(i, j);
                out.weights[at] = how == MEAN ? (x + y) / 2
                                  : how == FUZZY ? x + y - x * y
                                                 : (how == UNION ? larger(x, y) : smaller(x, y)) + 0.0;  // never -0
            }
            a += i <= j, b += j <= i, at += kept;
        }
        if (!out.indices) out.indptr[row + 1] = at;
    }
}

// Four threads to a row.
KERNEL join_edges(i64 n_rows, Graph graph, int* parents) {
    for (i64 row = thread_index() / 4; row < n_rows; row += thread_count() / 4)
        for (i64 at = graph.indptr[row] + threadIdx.x % 4; at < graph.indptr[row + 1]; at += 4) unite(parents, (int)row, graph.indices[at]);
}

KERNEL find_roots(i64 n_rows, int* parents, int* roots) {
    for (i64 row = thread_index(); row < n_rows; row += thread_count()) roots[row] = root_of(parents, (int)row);
}
