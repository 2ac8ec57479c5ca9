// Distances and searches among sparse rows: the twins of cpu/sparse_distances.py and cpu/search/inverted.py.
//
// A block takes one row at a time, with its threads along the postings. It adds the row's overlaps
// into a vector of its own, which is all zeros between rows. Those scattered additions are the limit.
#include "sparse_distances.cuh"

constexpr int NO_ROW = 0x7fffffff;  // in an empty place of a list
constexpr int SCAN_SHARE = 4;       // a posting costs as much as this many rows of a scan

KERNEL sparse_sizes(SizedRows rows, i64 n_rows, SparseMeasure how, double* out) {
    for (i64 row = thread_index(); row < n_rows; row += thread_count()) {
        double size = 0;
        for (i64 at = rows.indptr[row]; at < rows.indptr[row + 1]; ++at) size = how.add_term(size, rows.values[at]);
        out[row] = size;
    }
}

KERNEL_OF_BLOCKS(3) sparse_distances(SizedRows rows, i64 start, i64 stop, SizedRows columns, Graph postings,
                                     SparseMeasure how, double* all_overlaps, void* out) {
    const i64 m = postings.n_columns;
    double* overlaps = all_overlaps + blockIdx.x * m;
    for (i64 i = start + blockIdx.x; i < stop; i += gridDim.x) {
        const SparseRow x(rows, i);
        add_overlaps(x, postings, how, overlaps);
        for (i64 j = threadIdx.x; j < m; j += THREADS) {
            const double value = pair_distance(x, SparseRow(columns, j), overlaps[j], how);
            if (how.is_narrow) static_cast<float*>(out)[i * m + j] = (float)value;
            else static_cast<double*>(out)[i * m + j] = value;
            overlaps[j] = 0;
        }
        __syncthreads();  // the overlaps are zeros again
    }
}

KERNEL_OF_BLOCKS(3) sparse_paired_distances(SizedRows rows, const i64* first, const i64* second, i64 n_pairs,
                                            SparseMeasure how, double* out) {
    for (i64 pair = thread_index(); pair < n_pairs; pair += thread_count()) {
        const SparseRow x(rows, first[pair]), y(rows, second[pair]);
        out[pair] = pair_distance(x, y, pair_overlap(x, y, how), how);
    }
}

struct Queries {
    const i64* listed;
    const double* limits;  // one for each listed row
    const int* labels;     // may be null
    const double* cores;   // likewise
    i64 skips_self, k;
};

enum Tallying { UNTALLIED, SUM, GREATEST, LIST };

// The twin of sparse_distances.Tally. Its integers merge in any order.
struct Tally {
    i64 how;
    const i64* values;
    i64 enough;
    i64* totals;
    int* columns;

    DEVICE void add(i64 answer, int row) const {
        if (how == GREATEST) {
            atomicMax(totals + answer, values[row]);
            return;
        }
        const u64 before = atomicAdd(reinterpret_cast<u64*>(totals + answer), (u64)values[row]);
        if (how == LIST) columns[before] = row;
    }
};

struct BySize {
    const i64 *rows, *run_ends;
};

struct Lists {
    double* distances;
    int* rows;
};

// The rows that threads have put forward in one round.
struct Offers {
    double values[THREADS];
    int rows[THREADS], count;
};

DEVICE bool comes_before(double value, int row, double other_value, int other_row) {
    return value < other_value || (value == other_value && row < other_row);
}

// One query's nearest rows so far, in order. The whole block calls each method.
struct List {
    double* distances;
    int* rows;
    int k;
    Offers& offers;

    DEVICE double worst() const { return distances[k - 1]; }
    DEVICE bool wants(double value, int row) const { return comes_before(value, row, worst(), rows[k - 1]); }

    DEVICE int count_offers_before(double value, int row, int count) const {
        int before = 0;
        for (int i = 0; i < count; ++i) before += comes_before(offers.values[i], offers.rows[i], value, row);
        return before;
    }

    // Each entry, old or new, moves to the place given by the number of entries before it.
    DEVICE void offer(bool has_row, double value, int row) const {
        if ((has_row = has_row && wants(value, row))) {
            const int slot = atomicAdd(&offers.count, 1);
            offers.values[slot] = value, offers.rows[slot] = row;
        }
        __syncthreads();  // the offers are in
        const int count = offers.count;
        int place = has_row ? count_offers_before(value, row, count) : k;
        if (has_row)
            for (int i = 0; i < k && comes_before(distances[i], rows[i], value, row); ++i) ++place;
        for (int end = count ? k : 0; end > 0; end -= THREADS) {  // from the back, since entries move back
            const int from = end - 1 - threadIdx.x, old_row = rows[larger(from, 0)];
            const double old_value = distances[larger(from, 0)];
            const int to = from < 0 ? k : from + count_offers_before(old_value, old_row, count);
            __syncthreads();  // these entries have been read
            if (to < k) distances[to] = old_value, rows[to] = old_row;
        }
        if (place < k) distances[place] = value, rows[place] = row;
        __syncthreads();  // the count has been read
        if (!count) return;
        if (threadIdx.x == 0) offers.count = 0;
        __syncthreads();
    }
};

// No norm above this can enter a list, once it is finished and rounded.
DEVICE double reach_of(double worst, const SparseMeasure& how) {
    const double value = worst * 1.000001 + how.tiny;
    return how.finish == ROOT ? value * value * 1.000001 + how.tiny : how.finish == HALF ? value * 2 : value;
}

KERNEL_OF_BLOCKS(2) sparse_search(SizedRows rows, Graph postings, BySize by_size, SizedRows asking, Queries queries,
                                  Tally tally, i64 start, i64 stop, SparseMeasure how, double* all_overlaps, Lists out) {
    __shared__ Offers offers;
    const i64 n = postings.n_columns, k = queries.k;
    double* overlaps = all_overlaps + blockIdx.x * n;
    if (threadIdx.x == 0) offers.count = 0;
    for (i64 answer = start + blockIdx.x; answer < stop; answer += gridDim.x) {
        const i64 query = queries.listed[answer];
        const SparseRow x(asking, query);
        const List best{out.distances + answer * k, out.rows + answer * k, (int)k, offers};
        for (i64 at = threadIdx.x; at < k; at += THREADS) best.distances[at] = queries.limits[answer], best.rows[at] = NO_ROW;
        __syncthreads();  // the list is empty

        const auto core = [&](i64 row) { return queries.cores ? queries.cores[row] : 0.0; };
        const auto counts = [&](i64 row) {
            if (core(row) > best.worst()) return false;
            return queries.labels ? queries.labels[row] != queries.labels[query] : row != query || !queries.skips_self;
        };
        const auto offer = [&](bool has_row, double value, int row) {
            if (tally.how == UNTALLIED) return best.offer(has_row, value, row);
            if (has_row && best.wants(value, row)) tally.add(answer, row);
            __syncthreads();  // the total is complete. No further row can reach a negative limit.
            if (threadIdx.x == 0 && *(volatile i64*)(tally.totals + answer) >= tally.enough) best.distances[0] = -1;
            __syncthreads();
        };
        // Offers the rows at places `first` to `end` of `holders`, or without those every row.
        const auto offer_rows = [&](const int* holders, i64 first, i64 end) {
            for (i64 at = first + threadIdx.x; at - threadIdx.x < end; at += THREADS) {
                bool hopeful = at < end;
                const int row = hopeful && holders ? holders[at] : (int)at;
                double value = 0;
                if (hopeful) {
                    const double overlap = overlaps[row];
                    overlaps[row] = 0;
                    hopeful = (overlap != 0 || !holders) && counts(row) &&
                              (x.size + (how.is_unit ? 1 : rows.sizes[row])) * how.shrink - overlap * 2 <= reach_of(best.worst(), how);
                    if (hopeful) value = fmax(pair_distance(x, SparseRow(rows, row), overlap, how), core(row));
                }
                offer(hopeful, value, row);
            }
        };

        const bool scans = SCAN_SHARE * add_overlaps(x, postings, how, overlaps) > n;
        for (int entry = 0; entry < (scans ? 1 : x.length); ++entry) {
            const i64* range = postings.indptr + (scans ? 0 : x.columns[entry]);
            offer_rows(scans ? nullptr : postings.indices, range[0], scans ? n : range[1]);
        }

        // The rows whose overlap is zero, for as long as one could count.
        const auto least = [&](i64 row) {
            return how.value(how.norm > MANHATTAN ? fmax(x.size, rows.sizes[row]) : x.size + rows.sizes[row]);
        };
        for (i64 place = scans ? n : 0; place < n && least(by_size.rows[place]) <= best.worst();) {
            if (!best.wants(least(by_size.rows[place]), (int)by_size.rows[place])) {  // nor any later row of this size
                place = by_size.run_ends[place];
                continue;
            }
            const int row = (int)by_size.rows[smaller(place + threadIdx.x, n - 1)];
            const SparseRow y(rows, row);
            const bool hopeful = place + threadIdx.x < n && counts(row) && best.wants(least(row), row) && pair_overlap(x, y, how) == 0;
            offer(hopeful, hopeful ? fmax(pair_distance(x, y, 0, how), core(row)) : 0, row);
            place += THREADS;
        }
        __syncthreads();  // the list has been read
        for (i64 at = threadIdx.x; at < k; at += THREADS)
            if (best.rows[at] == NO_ROW) best.distances[at] = INF, best.rows[at] = -1;
    }
}
