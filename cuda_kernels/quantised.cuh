// Vectors as integer codes, and their products on tensor cores. backends/quantised.py has the rule
// and derives the bounds. Products of bytes are exact by specification, so no card needs a probe.
//
// Codes have one plane or two. With one, a code is a signed byte. With two, it is 256 high + low,
// both signed bytes. Of the four products that two such codes make, low by low is left out: it is at
// most half the sum of the low planes' squared lengths, which therefore joins each vector's slack.
//
// A vector is stored in chunks of 64 bytes, and each lane of a quad loads 16 of them straight into
// the registers that tensor cores read: 16 features, or the high and then the low bytes of 8. Both
// sides of a product are stored alike, so the order of features does not matter. No shared memory
// and no barrier is needed, and each warp runs on its own.
#pragma once
#include "common.cuh"

constexpr int CHUNK = 64;    // bytes
constexpr int COLUMNS = 64;  // in a warp's tile, beside 16 rows or a multiple of that
constexpr float CLAMP = 1099511627776.f, LEAST_ERROR = 1 / CLAMP, UNCLAMPED = CLAMP * CLAMP / 4;
constexpr float OUTWARD = 1.000002f;  // pays for a few float operations on a bound

struct __align__(16) Terms {
    float step, square, error, slack;

    // A vector's shares of the two sides of bound (2).
    DEVICE float low() const { return square - slack; }
    DEVICE float high() const { return square < UNCLAMPED ? square + slack : INF; }
};

// The twin of cuda/quantise.py's Codes. Columns are interleaved, so that the same chunk of a tile's
// vectors is one run of memory; rows, which are gathered, are not.
struct Codes {
    uint4* words;
    Terms* terms;
    i64 n_vectors, n_chunks;
    i64 interleaved;  // COLUMNS or 1

    // The first 16 bytes of a vector. Its later chunks follow every stride() words.
    DEVICE uint4* start(i64 vector) const {
        const i64 within = vector & (interleaved - 1);
        return words + ((vector - within) * n_chunks + within) * (CHUNK / 16);
    }
    DEVICE int stride() const { return (int)interleaved * (CHUNK / 16); }
};

// The twin of cuda/quantise.py's Rule.
struct Rule {
    const real* origin;
    const double* numbers;  // indexed as below
    i64 planes;
};
enum { SCALE, LEVELS, LENGTH, ERROR_FACTOR, SQUARE_FACTOR, TOLERANCE };

// Store the vector whose feature f is feature(f), with the byte of a feature and plane at place(f, plane).
// The whole warp calls this, and reads the vector twice.
template <class Feature, class Place>
DEVICE void quantise_vector(Feature feature, Place place, int d, const Rule& rule, const Codes& codes, i64 vector) {
    const real scale = (real)rule.numbers[SCALE];
    const auto scaled = [&](int f) {
        return (float)fmax(fmin((feature(f) - rule.origin[f]) * scale, (real)CLAMP), (real)-CLAMP);
    };
    float peak = LEAST_ERROR, square = 0;
#pragma unroll 4
    for (int f = lane(); f < d; f += 32) {
        const float value = scaled(f);
        peak = fmax(peak, fabs(value)), square = fma(value, value, square);
    }
    const float step = fmax(warp_max(peak) / (float)rule.numbers[LEVELS], sqrt(warp_sum(square)) / (float)rule.numbers[LENGTH]);
    const float inverse = 1 / step;
    const bool split = rule.planes == 2;
    float error = 0, low_square = 0;
    square = 0;
#pragma unroll 4
    for (int f = lane(); f < (int)codes.n_chunks * (split ? CHUNK / 2 : CHUNK); f += 32) {
        const float value = f < d ? scaled(f) : 0, code = rint(value * inverse), lost = fma(code, -step, value);
        error = fma(lost, lost, error), square = fma(code, code, square);
        const int whole = (int)code, low = (signed char)whole;
        *place(f, 0) = (signed char)(split ? (whole - low) >> 8 : whole);
        if (split) *place(f, 1) = (signed char)low, low_square += (float)(low * low);
    }
    square = warp_sum(square) * step * step, error = warp_sum(error), low_square = warp_sum(low_square);
    if (lane()) return;
    // The second term pays for centring and for float32, and the third for underflow.
    const float rho = sqrt(error) * 1.001f + sqrt(square) / (1 << 22) + LEAST_ERROR;
    const float slack = (float)rule.numbers[ERROR_FACTOR] * rho * rho + (float)rule.numbers[SQUARE_FACTOR] * square;
    codes.terms[vector] = {step, square, rho, slack + low_square * step * step * 1.001f};
}

// In a product of 16 rows and 8 columns, element e of a lane is for row tile_row(e / 2) and column
// tile_column(0, e % 2).
DEVICE int tile_row(int half) { return half * 8 + lane() / 4; }
DEVICE int tile_column(int n, int odd) { return n * 8 + lane() % 4 * 2 + odd; }

// One chunk of a lane's two rows, tile_row(0) and tile_row(1).
struct RowChunk { uint4 upper, lower; };

// Where a lane reads its two rows.
struct RowPair {
    const uint4 *upper, *lower;
    int stride;

    DEVICE RowPair(const Codes& rows, i64 upper_row, i64 lower_row)
        : upper(rows.start(upper_row) + lane() % 4), lower(rows.start(lower_row) + lane() % 4), stride(rows.stride()) {}
    DEVICE RowChunk chunk(int c) const { return {upper[c * stride], lower[c * stride]}; }
};

// Where a lane reads interleaved columns, from `first`, a multiple of 8, to the end of their tile.
// A warp's load is 512 bytes in a row, which the first-level cache serves to all warps on this tile.
struct ColumnTile {
    const uint4* words;

    DEVICE ColumnTile(const Codes& columns, i64 first) : words(columns.start(first) + lane()) {}
    DEVICE uint4 chunk(int n, int c) const { return (words + c * (COLUMNS * CHUNK / 16))[n * 32]; }
};

// Add one chunk's products of one plane, for eight columns.
DEVICE void multiply_bytes(int (&sums)[4], const RowChunk& a, const uint4& b) {
    tensor_multiply(sums, a.upper.x, a.lower.x, a.upper.y, a.lower.y, b.x, b.y);
    tensor_multiply(sums, a.upper.z, a.lower.z, a.upper.w, a.lower.w, b.z, b.w);
}
