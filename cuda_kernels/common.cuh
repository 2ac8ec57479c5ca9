// Types and helpers for every kernel.
//
// Files are compiled with --fmad=false and without flushing subnormals, so each operation rounds as
// it does on the CPU, and an FMA happens only where it is written. REAL is the working precision.
// A kernel's integer parameters are i64 and its real ones double: that is how Python passes them.
// __shared__ variables are declared in kernels, not in the functions that they call.
#pragma once
#include "ptx.cuh"

typedef long long i64;
typedef unsigned long long u64;
typedef REAL real;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
// For a kernel that should spend registers rather than spill: only so many blocks need be resident.
// 4, 3, 2 and 1 blocks leave a thread 64, 80, 128 and 255 registers.
#define KERNEL_OF_BLOCKS(resident) extern "C" __global__ void __launch_bounds__(THREADS, resident)
#define INF __int_as_float(0x7f800000)

constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int warp() { return threadIdx.x / 32; }
DEVICE i64 thread_index() { return (i64)blockIdx.x * THREADS + threadIdx.x; }
DEVICE i64 thread_count() { return (i64)gridDim.x * THREADS; }

template <class T> DEVICE T smaller(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T larger(T a, T b) { return a > b ? a : b; }

template <class T>
DEVICE T warp_sum(T value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, step);
    return value;
}

template <class T>
DEVICE T warp_max(T value) {
    for (int step = 16; step; step /= 2) value = larger(value, __shfl_xor_sync(WHOLE_WARP, value, step));
    return value;
}

DEVICE void atomic_add(i64* to, i64 value) { atomicAdd(reinterpret_cast<u64*>(to), (u64)value); }

// Doubles that are not negative order as their bits do, with NaN on top.
DEVICE void atomic_max(double* to, double value) {
    atomicMax(reinterpret_cast<u64*>(to), (u64)__double_as_longlong(value));
}

// Rows in no particular order. `rows` is null when the list is simply every row.
struct RowList {
    i64* rows;
    i64* length;

    DEVICE i64 size(i64 n_rows) const { return rows ? *length : n_rows; }
    DEVICE i64 operator[](i64 i) const { return rows ? rows[i] : i; }

    // The whole warp calls this, and makes one atomic operation.
    DEVICE void append_if(bool wanted, i64 row) const {
        const unsigned votes = __ballot_sync(WHOLE_WARP, wanted);
        if (!votes) return;
        u64 start = 0;
        if (lane() == 0) start = atomicAdd(reinterpret_cast<u64*>(length), (u64)__popc(votes));
        start = __shfl_sync(WHOLE_WARP, start, 0);
        if (wanted) rows[start + __popc(votes & ((1u << lane()) - 1))] = row;
    }
};

// In the order of STORED_TYPES in backends/cuda/launch.py.
enum Stored { F32, F64, F16, U8, I8, U16, I16, U32, I32, U64, I64 };

template <class T>
DEVICE T element(const void* data, i64 at) { return static_cast<const T*>(data)[at]; }

template <class T>
DEVICE real normalised(T value, const double* norms) {
    return norms ? (real)(((double)value - norms[0]) * norms[1]) : (real)value;
}

// Not inlined: a copy of these branches at every read takes minutes to compile.
__device__ __noinline__ real converted(const void* data, i64 at, int stored, const double* norms) {
    switch (stored) {
        case F32: return normalised(element<float>(data, at), norms);
        case F64: return normalised(element<double>(data, at), norms);
        case F16: return normalised(half_to_float(element<unsigned short>(data, at)), norms);
        case U8: return normalised(element<unsigned char>(data, at), norms);
        case I8: return normalised(element<signed char>(data, at), norms);
        case U16: return normalised(element<unsigned short>(data, at), norms);
        case I16: return normalised(element<short>(data, at), norms);
        case U32: return normalised(element<unsigned>(data, at), norms);
        case I32: return normalised(element<int>(data, at), norms);
        case U64: return normalised(element<u64>(data, at), norms);
        default: return normalised(element<i64>(data, at), norms);
    }
}

struct Cell { i64 row, feature; };

// The twin of records.Points. Steps are in elements.
struct Points {
    const void* data;
    const double* norms;
    i64 n_rows, n_features, row_step, feature_step, stored;

    // Whether values need no conversion. It is the same for every thread.
    DEVICE bool plain() const { return stored == (sizeof(real) == 4 ? F32 : F64) && !norms; }

    // Feature f of a row, widened and normalised.
    DEVICE real operator()(i64 row, i64 f) const {
        const i64 at = row * row_step + f * feature_step;
        if (plain()) return element<real>(data, at);
        return converted(data, at, (int)stored, norms ? norms + 2 * row : nullptr);
    }

    // The values at cell(0) to cell(N - 1). With one branch for all, their loads are in flight together.
    template <int N, class Where>
    DEVICE void read(real (&values)[N], Where cell) const {
        if (plain()) {
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = element<real>(data, cell(i).row * row_step + cell(i).feature * feature_step);
        } else {
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = (*this)(cell(i).row, cell(i).feature);
        }
    }
};

// The twin of backends/bounds.py, which derives these.
struct Margins {
    real grow, shrink, floor, up, down;

    DEVICE real upper_bound(real squared) const { return sqrt(squared) * grow + floor; }
    DEVICE real lower_bound(real squared) const { return sqrt(squared) * shrink - floor; }
};

// The two least values offered, and whose the least is. A tie goes to the lower index.
template <class T>
struct BestTwo {
    T best = INF, second = INF;
    int index = 0;

    // For indices that arrive in rising order.
    DEVICE void offer(T value, int candidate) {
        second = fmin(second, fmax(value, best));
        index = value < best ? candidate : index;
        best = fmin(value, best);
    }

    DEVICE void merge(T other_best, T other_second, int other_index) {
        second = fmin(fmin(second, other_second), fmax(other_best, best));
        if (other_best < best || (other_best == best && other_index < index)) index = other_index;
        best = fmin(other_best, best);
    }

    // Across each run of `width` lanes.
    DEVICE void merge_lanes(int width) {
        for (int step = width / 2; step; step /= 2)
            merge(__shfl_xor_sync(WHOLE_WARP, best, step), __shfl_xor_sync(WHOLE_WARP, second, step),
                  __shfl_xor_sync(WHOLE_WARP, index, step));
    }
};
