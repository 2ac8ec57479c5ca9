// From an affinity to the matrix that the eigensolver works on; see families/spectral.py.
// Graphs are square. Memory is the limit: its latency in the search, and its bandwidth elsewhere.
#include "graph.cuh"

constexpr int LINK_SLOTS = 16;  // as in families/spectral.py
constexpr int RUN = 16;         // entries that a thread visits in one step of the search

// A thread for each row.
KERNEL row_sums(i64 n_rows, Graph graph, double* degrees, double* loops) {
    for (i64 row = thread_index(); row < n_rows; row += thread_count()) {
        double degree = 0, loop = 0;
        for (i64 at = graph.indptr[row]; at < graph.indptr[row + 1]; ++at) {
            degree += graph.indices[at] != row ? graph.weights[at] : 0;
            loop += graph.indices[at] == row ? graph.weights[at] : 0;
        }
        degrees[row] = degree, loops[row] = loop;
    }
}

struct Scan { i64 before, total; };

// The sum of `value` over the threads before this one, and over the whole block.
DEVICE Scan block_scan(i64 value, i64 (&warp_totals)[WARPS]) {
    i64 sum = value;
    for (int step = 1; step < 32; step *= 2) {
        const i64 earlier = __shfl_up_sync(WHOLE_WARP, sum, step);
        if (lane() >= step) sum += earlier;
    }
    __syncthreads();  // the previous totals have been read
    if (lane() == 31) warp_totals[warp()] = sum;
    __syncthreads();
    Scan scan{sum - value, 0};
    for (int other = 0; other < WARPS; ++other) {
        scan.before += other < warp() ? warp_totals[other] : 0;
        scan.total += warp_totals[other];
    }
    return scan;
}

// One block continues a search whose queue is nodes[head] to nodes[tail - 1], until the queue is
// empty or `steps` have been made, and leaves the new head and tail in `ends`.
//
// It takes THREADS nodes from the queue at once and lays their entries end to end, so a long row is
// shared by all threads. An entry's ticket rises in the order in which a serial search would visit
// it. The lowest ticket that a node is offered queues it, which gives the serial search's order.
KERNEL_OF_BLOCKS(1) breadth_first_order(Graph graph, i64 head, i64 tail, i64 steps, i64* tickets, int* nodes, i64* ends) {
    __shared__ i64 row_starts[THREADS], row_ends[THREADS], warp_totals[WARPS];
    while (head < tail && tail < graph.n_columns && steps > 0) {
        const int n_rows = (int)smaller<i64>(THREADS, tail - head);
        i64 start = 0, length = 0;
        if ((int)threadIdx.x < n_rows) {
            const int node = nodes[head + threadIdx.x];
            start = graph.indptr[node], length = graph.indptr[node + 1] - start;
        }
        const Scan rows = block_scan(length, warp_totals);
        row_starts[threadIdx.x] = start - rows.before, row_ends[threadIdx.x] = rows.before + length;
        __syncthreads();
        for (i64 done = 0; done < rows.total; done += THREADS * RUN, --steps) {
            const i64 first = done + threadIdx.x * RUN;
            int row = 0, others[RUN];
            i64 offered[RUN];
            for (int stride = THREADS / 2; stride; stride /= 2) row += row_ends[row + stride - 1] <= first ? stride : 0;
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                others[i] = -1;
                if (first + i >= rows.total) continue;
                while (row_ends[row] <= first + i) ++row;
                others[i] = graph.indices[row_starts[row] + first + i];
                offered[i] = ((head + row + 1) << 31) + (first + i - row_ends[row]);
            }
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                if (others[i] >= 0) atomicMin(tickets + others[i], offered[i]);
            __syncthreads();
            unsigned won = 0;
#pragma unroll
            for (int i = 0; i < RUN; ++i) won |= (others[i] >= 0 && tickets[others[i]] == offered[i]) << i;
            const Scan queued = block_scan(__popc(won), warp_totals);
            i64 at = tail + queued.before;
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                if (won >> i & 1) nodes[at++] = others[i];
            tail += queued.total;
        }
        head += n_rows;
        __syncthreads();  // the new nodes can be read
    }
    if (threadIdx.x == 0) ends[0] = head, ends[1] = tail;
}

// A thread for each row of the result.
KERNEL fill_laplacian(Graph graph, const int* nodes, const int* places, const double* mass, const double* scales,
                      double shift, Graph out) {
    for (i64 row = thread_index(); row < graph.n_columns; row += thread_count()) {
        const i64 node = nodes[row], first = out.indptr[row];
        double degree = 0;
        for (i64 entry = graph.indptr[node], at = first; entry < graph.indptr[node + 1]; ++entry) {
            if (graph.indices[entry] == node) continue;
            const int column = places[graph.indices[entry]];
            out.indices[++at] = column;
            out.weights[at] = -graph.weights[entry] * scales[row] * scales[column];
            degree += graph.weights[entry];
        }
        out.indices[first] = (int)row, out.weights[first] = degree / mass[row] + shift;
    }
}

// A thread for each slot of a row: half a warp reads consecutive entries.
KERNEL_OF_BLOCKS(4) sample_links(const double* table, i64 n_rows, i64 width, i64 first, const int* labels,
                                 const u64* keys, int* columns, double* weights) {
    for (i64 at = thread_index(); at < n_rows * LINK_SLOTS; at += thread_count()) {
        const i64 row = at / LINK_SLOTS;
        double total = weights[at];
        int pick = columns[at];
        for (i64 j = first + ((at - first) & (LINK_SLOTS - 1)); j < first + width; j += LINK_SLOTS) {
            const double weight = labels[j] != labels[row] ? table[row * width + j - first] : 0;
            const double draw = (double)(i64)(keys[row] * keys[j] >> 11) * 0x1p-53;
            total += weight;
            if (draw * total < weight) pick = (int)j;
        }
        weights[at] = total;
        columns[at] = pick;
    }
}
