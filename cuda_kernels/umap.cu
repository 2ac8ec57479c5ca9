// UMAP's schedule and epochs, with a thread per row; see backends/families/umap.py.
#include "graph.cuh"

constexpr int GROUP = 64, PERIOD = 16;
constexpr float CLIP = 4, SOFTENING = 0.001f, TINY = 0x1p-40f;
constexpr float LEAST_BITS = 67 * 0x1p23f, MOST_BITS = 187 * 0x1p23f;

// Bound by the latency of memory.
KERNEL fill_schedule(i64 n_rows, Graph graph, const int* rows, const int* places, const i64* counts,
                     const i64* starts, int* partners, i64 n_all_steps) {
    for (i64 place = thread_index(); place < n_rows; place += thread_count()) {
        const i64 begin = graph.indptr[rows[place]], end = graph.indptr[rows[place] + 1];
        const int count = (int)counts[place];
        double total = 0, covered = 0;
        for (i64 entry = begin; entry < end; ++entry) total += graph.weights[entry];
        int sample = 0;
        for (i64 entry = begin; entry < end; ++entry) {
            const int partner = places[graph.indices[entry]];
            for (covered += graph.weights[entry]; (sample + 0.5) * total < covered * count; ++sample) {
                const int phase = sample % PERIOD, n_steps = (count - phase + PERIOD - 1) / PERIOD;
                const int step = (sample / PERIOD + phase * n_steps / PERIOD) % n_steps;
                partners[(phase * n_all_steps + starts[place / GROUP] + step) * GROUP + place % GROUP] = partner;
            }
        }
    }
}

// A row's position while it moves. With COMPONENTS 0 their number is open, and it lies in memory.
struct Position {
    float held[COMPONENTS ? COMPONENTS : 1], *memory;
    i64 stride;
    int open_count;

    DEVICE int count() const { return COMPONENTS ? COMPONENTS : open_count; }
    DEVICE float& operator[](int c) { return COMPONENTS ? held[c] : memory[c * stride]; }

    DEVICE float squared_distance(const float* other, i64 width) {
        float s = TINY;
#pragma unroll
        for (int c = 0; c < count(); ++c) {
            const float difference = (*this)[c] - other[c * width];
            s = fma(difference, difference, s);
        }
        return s;
    }

    DEVICE void move(const float* other, i64 width, float push, float rate) {
#pragma unroll
        for (int c = 0; c < count(); ++c) {
            const float force = push * ((*this)[c] - other[c * width]);
            (*this)[c] = fma(smaller(larger(force, -CLIP), CLIP), rate, (*this)[c]);
        }
    }
};

// a · s^b, from the bits of s.
DEVICE float power(float s, float b, float bias) {
    return __int_as_float((int)smaller(larger(fma((float)__float_as_int(s), b, bias), LEAST_BITS), MOST_BITS));
}

// A warp takes equal steps, and reads its random rows side by side. So only a partner's position is
// a scattered read, and the kernel is bound by those and by instructions about equally.
KERNEL_OF_BLOCKS(2) run_epoch(i64 first, i64 last, const float* moving, float* out, float* room, i64 n_components,
                              i64 n_places, const float* fixed, i64 width, const i64* starts, const int* partners,
                              double rate, double momentum, i64 seed, i64 n, double b, double bias, double attraction,
                              double repulsion, i64 n_negatives) {
    for (i64 place = first + thread_index(); place < last; place += thread_count()) {
        Position y{{}, room + place, n_places, (int)n_components};
#pragma unroll
        for (int c = 0; c < y.count(); ++c) y[c] = moving[c * n_places + place];
        const i64 group = place / GROUP;
        u64 state = (u64)seed + (u64)group * 0x9E3779B97F4A7C15ull;
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
        i64 shift = n;
        const unsigned n_steps = (unsigned)(starts[group + 1] - starts[group]);
        for (unsigned turn = 0; turn < n_steps; ++turn) {
            const i64 step = starts[group] + ((unsigned)seed + turn) % n_steps;
            const int partner = partners[step * GROUP + place % GROUP];
            if (partner >= 0) {
                const float s = y.squared_distance(fixed + partner, width), q = power(s, (float)b, (float)bias);
                y.move(fixed + partner, width, q * (float)-attraction / (s * (q + 1)), (float)rate);
            }
            for (int i = 0; i < (int)n_negatives; ++i) {
                if ((shift += GROUP) >= n - 1) {
                    state = state * 6364136223846793005ull + 1442695040888963407ull;
                    shift = (i64)((state >> 32) * (u64)(n - 1) >> 32);
                }
                if (partner < 0) continue;
                const i64 at = place + 1 + shift;
                const float* other = fixed + (at < n ? at : at - n);
                const float s = y.squared_distance(other, width), q = power(s, (float)b, (float)bias);
                y.move(other, width, (float)repulsion / ((s + SOFTENING) * (q + 1)), (float)rate);
            }
        }
#pragma unroll
        for (int c = 0; c < y.count(); ++c) {
            const i64 at = c * n_places + place;
            out[at] = fma(moving[at] - out[at], (float)momentum, y[c]);
        }
    }
}
