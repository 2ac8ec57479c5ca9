// Random trees and NN-descent on rows of one-byte codes. backends/families/nndescent.py defines the
// coded distance, the keys and the lists.
#include "quantised.cuh"

constexpr int SIDE = 16;  // a warp measures this many rows against as many; also a cell's pivots
constexpr int REVERSE = 32;
constexpr i64 NEW = 1, ROW = 0x7fffffff, EMPTY = 0x7f800000fffffffe;

struct Groups {
    const int* members;
    const i64 *starts, *sizes, *n_new;
};

DEVICE i64 key_of(i64 high, i64 row, i64 flag) { return high << 32 | row << 1 | flag; }

// Rising lists, to which any threads may offer keys at once.
struct Lists {
    i64* keys;
    i64 length;

    DEVICE i64* of(i64 row) const { return keys + row * length; }
    DEVICE i64 last(i64 row) const { return static_cast<volatile i64*>(of(row))[length - 1]; }

    // A place keeps the least key that reaches it and passes the others on, so in the end place p holds
    // the p-th least, in whatever order they came. Two keys for one pair merge where they meet. Keys
    // only fall, so a read that is out of date can cause a needless atomic, but never skip one.
    DEVICE void offer(i64 row, i64 key) const {
        if ((key & ~NEW) > last(row)) return;
        for (i64* place = of(row); place < of(row + 1) && key != EMPTY; ++place) {
            i64 held = *static_cast<volatile i64*>(place);
            if (key < held) held = atomicMin(place, key);
            if ((held | NEW) == (key | NEW)) return;
            key = larger(key, held);
        }
    }
};

// A warp per row replaces its square by one from an integer sum. Bound by memory.
KERNEL exact_squares(Codes codes) {
    for (i64 row = thread_index() / 32; row < codes.n_vectors; row += thread_count() / 32) {
        const signed char* bytes = reinterpret_cast<const signed char*>(codes.start(row));
        int square = 0;
        for (int f = lane(); f < codes.n_chunks * CHUNK; f += 32) square += bytes[f] * bytes[f];
        square = warp_sum(square);
        if (lane() == 0) codes.terms[row].square = (float)square * codes.terms[row].step * codes.terms[row].step;
    }
}

// Call use(half, j, bits) with the distance from row tile_row(half) to column j, for eight of the pairs
// of SIDE rows and SIDE columns. Past `last_row`
// and `last_column`, the last one repeats. The whole warp calls this.
template <class Use>
DEVICE void measure(const Codes& codes, const int* rows, int last_row, const int* columns, int last_column, Use use) {
    const int own[2] = {rows[smaller(tile_row(0), last_row)], rows[smaller(tile_row(1), last_row)]};
    const RowPair a(codes, own[0], own[1]), b(codes, columns[smaller(tile_row(0), last_column)], columns[smaller(tile_row(1), last_column)]);
    int products[2][4] = {};
#pragma unroll 2
    for (int c = 0; c < (int)codes.n_chunks; ++c) {
        const RowChunk x = a.chunk(c), y = b.chunk(c);
        multiply_bytes(products[0], x, y.upper), multiply_bytes(products[1], x, y.lower);
    }
#pragma unroll
    for (int e = 0; e < 8; ++e) {
        const int j = tile_column(e / 4, e % 2);
        const Terms x = codes.terms[own[e / 2 % 2]], y = codes.terms[columns[smaller(j, last_column)]];
        const float distance = fma((float)products[e / 4][e % 4], x.step * y.step * -2, x.square + y.square);
        use(e / 2 % 2, j, __float_as_int(distance > 0 ? distance : 0.f));
    }
}

// A warp takes SIDE members of a cell to its pivots. `tile_ends` counts such tiles, cell by cell.
// Gathering the members' codes is the limit.
KERNEL_OF_BLOCKS(3) nearest_pivots(Codes codes, Groups cells, const i64* tile_ends, i64 n_cells, const int* pivots, int* out) {
    for (i64 tile = thread_index() / 32; tile < tile_ends[n_cells - 1]; tile += thread_count() / 32) {
        i64 cell = 0;
        for (i64 stop = n_cells - 1; cell < stop;) {
            const i64 middle = (cell + stop) / 2;
            if (tile_ends[middle] > tile) stop = middle;
            else cell = middle + 1;
        }
        const i64 skipped = (tile - (cell ? tile_ends[cell - 1] : 0)) * SIDE, first = cells.starts[cell] + skipped;
        const int last = (int)smaller<i64>(cells.sizes[cell] - skipped, SIDE) - 1;
        int least[2] = {0x7fffffff, 0x7fffffff};
        measure(codes, cells.members + first, last, pivots + cell * SIDE, SIDE - 1,
                [&](int half, int j, int bits) { least[half] = smaller(least[half], (bits & -SIDE) | j); });
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            for (int step = 1; step < 4; step *= 2) least[half] = smaller(least[half], __shfl_xor_sync(WHOLE_WARP, least[half], step));
            if (lane() % 4 == 0 && tile_row(half) <= last) out[first + tile_row(half)] = least[half] % SIDE;
        }
    }
}

// Each of a group's `n_strips` warps takes SIDE of its new members through the members after them. The
// group's codes stay in the first-level cache, so the offers' scattered reads and atomics are the limit.
KERNEL_OF_BLOCKS(2) join(Codes codes, Groups groups, i64 n_groups, i64 n_strips, Lists lists) {
    for (i64 task = thread_index() / 32; task < n_groups * n_strips; task += thread_count() / 32) {
        const i64 group = task / n_strips;
        const int first = (int)(task % n_strips) * SIDE, size = (int)groups.sizes[group], n_new = (int)groups.n_new[group];
        const int* members = groups.members + groups.starts[group];
        for (int column = first; column < size && first < n_new; column += SIDE)
            measure(codes, members + first, size - 1 - first, members + column, size - 1 - column, [&](int half, int at, int bits) {
                const int i = first + tile_row(half), j = column + at;
                if (i >= n_new || j <= i || j >= size) return;
                lists.offer(members[i], key_of(bits, members[j], NEW));
                lists.offer(members[j], key_of(bits, members[i], NEW));
            });
    }
}

// A thread per key offers its row to the reverse list of the row that it names.
KERNEL list_reverse(Lists lists, const int* order, i64 n_rows, Lists reverse) {
    for (i64 entry = thread_index(); entry < n_rows * lists.length; entry += thread_count()) {
        const i64 row = order[entry / lists.length], j = entry % lists.length;
        const i64 key = lists.of(row)[j], other = key >> 1 & ROW;
        if (key_of(key >> 32, row, NEW) > (lists.last(other) | NEW)) reverse.offer(other, key_of((~key & NEW) << 30 | j, row, key & NEW));
    }
}

// A warp per row writes its group: new members from the start, and old ones from the end.
KERNEL gather_members(Lists lists, const int* order, i64 n_rows, Lists reverse, int* members, i64* sizes, i64* n_new) {
    static_assert(REVERSE == 32, "a lane for each key of a reverse list");
    for (i64 group = thread_index() / 32; group < n_rows; group += thread_count() / 32) {
        i64 *own = lists.of(order[group]), *others = reverse.of(order[group]);
        int* out = members + group * (lists.length + REVERSE);
        const int length = (int)lists.length, size = length + __popc(__ballot_sync(WHOLE_WARP, others[lane()] != EMPTY));
        int count = 0;
        for (int j = lane(); j - lane() < size; j += 32) {
            const i64 key = j < length ? own[j] : j < size ? others[j - length] : EMPTY;
            const unsigned votes = __ballot_sync(WHOLE_WARP, key & NEW);
            const int before = count + __popc(votes & ((1u << lane()) - 1));
            if (j < size) out[key & NEW ? before : size - 1 - j + before] = (int)(key >> 1 & ROW);
            if (j < length) own[j] = key & ~NEW;
            count += __popc(votes);
        }
        if (lane() == 0) sizes[group] = size, n_new[group] = count;
    }
}
