// Enough of CUDA to run our kernels on the host: one fiber per thread, one block at a time.
//
// It stands in for hardware, so it is hostile. Blocks, warps and lanes run in shuffled order; a warp
// runs ahead until a block barrier stops it; and shared memory starts as NaN.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

using std::fabs, std::floor, std::fmax, std::fmin, std::rint, std::sqrt;

#define __CUDA_ARCH__ 750
#define __device__
#define __global__ __attribute__((visibility("default")))
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) alignas(n)
#define __shared__ static __attribute__((section("shared_memory")))

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim, gridDim;

extern char __start_shared_memory[], __stop_shared_memory[];

namespace emulator {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 96 * 1024, MOST_SHARED = 48 * 1024, GUARD = 1024;
enum State { RUNNING, AT_WARP, AT_BLOCK, DONE };

struct Fiber {
    jmp_buf place;
    ucontext_t context;
    State state;
    bool started;
    unsigned exchanges;
};

alignas(16) __shared__ char dynamic_bytes[MOST_SHARED + GUARD];
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static std::function<void()> body;
static const char* fault;
static std::mt19937 shuffler;
enum Counted { INT8_PRODUCTS, FLOAT32_TERMS, FLOAT64_TERMS };
static long* counted;
alignas(16) static char mailboxes[2][MOST_THREADS][32];

inline void pause(State state) {
    Fiber& self = fibers[threadIdx.x];
    self.state = state;
    if (!_setjmp(self.place)) _longjmp(scheduler, 1);
}

inline void require(bool condition, const char* otherwise) {
    if (!condition) fault = otherwise;
}

static void fiber_main() {
    for (;;) body(), pause(DONE);
}

__attribute__((noinline)) static void resume(unsigned thread) {
    Fiber& fiber = fibers[threadIdx.x = thread];
    if (_setjmp(scheduler)) return;
    if (fiber.started) _longjmp(fiber.place, 1);
    fiber.started = true;
    getcontext(&fiber.context);
    fiber.context.uc_stack = {new char[STACK_BYTES], 0, STACK_BYTES};
    makecontext(&fiber.context, fiber_main, 0);
    setcontext(&fiber.context);
}

// Until each lane has finished or waits for the block.
static void run_warp(unsigned first) {
    for (;;) {
        const unsigned flip = shuffler() % 32, stride = shuffler() | 1;
        int waiting = 0;
        for (unsigned i = 0; i < 32; ++i) {
            const unsigned thread = first + (i * stride + flip) % 32;
            if (fibers[thread].state != DONE) resume(thread);
            waiting += fibers[thread].state == AT_WARP;
        }
        require(waiting % 32 == 0, "only some lanes reached a whole-warp operation");
        if (waiting != 32) return;
    }
}

static void run_block(long dynamic) {
    memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);
    std::vector<unsigned> warps(blockDim.x / 32);
    std::iota(warps.begin(), warps.end(), 0);
    for (unsigned i = 0; i < blockDim.x; ++i) fibers[i].state = RUNNING, fibers[i].exchanges = 0;
    while (!fault && std::any_of(fibers, fibers + blockDim.x, [](Fiber& f) { return f.state != DONE; })) {
        std::shuffle(warps.begin(), warps.end(), shuffler);
        for (unsigned warp : warps) run_warp(32 * warp);
    }
    const char* past = dynamic_bytes + dynamic;
    require(std::all_of(past, past + GUARD, [](char c) { return c == (char)0xff; }), "wrote past dynamic shared memory");
}

// Each lane posts a value; the result then reads any lane's.
template <class T>
auto exchange(const T& value) {
    static_assert(sizeof(T) <= 32);
    auto* boxes = mailboxes[fibers[threadIdx.x].exchanges++ % 2] + threadIdx.x / 32 * 32;
    memcpy(boxes[threadIdx.x % 32], &value, sizeof(T));
    pause(AT_WARP);
    return [boxes](unsigned lane) { T out; return memcpy(&out, boxes[lane % 32], sizeof(T)), out; };
}

struct Launch {
    long blocks, threads, shared, seed, n_arguments;
    const char** arguments;
    const long* sizes;
    long* counted;
};

// Returns what went wrong, or null.
template <class... Parameters>
const char* run(void (*kernel)(Parameters...), const Launch& launch) {
    if (launch.blocks < 1 || launch.blocks > 0x7fffffff || launch.threads > MOST_THREADS || launch.threads % 32)
        return "the grid or block size is invalid";
    const long declared = __stop_shared_memory - __start_shared_memory - sizeof(dynamic_bytes);  // by the whole file
    if (launch.shared && launch.shared + declared > MOST_SHARED) return "too much shared memory";
    if (launch.n_arguments != sizeof...(Parameters)) return "the number of arguments is wrong";
    std::tuple<Parameters...> values;
    int at = 0;
    fault = nullptr, counted = launch.counted;
    const auto unpack = [&](auto& value) {
        require(launch.sizes[at] == sizeof(value), "an argument has the wrong size");
        if (!fault) memcpy((void*)&value, launch.arguments[at++], sizeof(value));
    };
    std::apply([&](auto&... each) { (unpack(each), ...); }, values);
    body = [&] { std::apply(kernel, values); };
    gridDim.x = launch.blocks, blockDim.x = launch.threads, shuffler.seed(launch.seed);
    std::vector<unsigned> blocks(launch.blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), shuffler);
    for (unsigned block : blocks)
        if (!fault) blockIdx.x = block, run_block(launch.shared);
    if (fault)
        for (Fiber& fiber : fibers) fiber.started = false;  // abandon those that were left waiting
    return fault;
}

template <class To, class From>
To recast(From from) { To to; return memcpy(&to, &from, sizeof(to)), to; }

}  // namespace emulator

inline void __syncthreads() { emulator::pause(emulator::AT_BLOCK); }
inline void __syncwarp() { emulator::pause(emulator::AT_WARP); }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return emulator::exchange(value)(lane); }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) { return emulator::exchange(value)(threadIdx.x ^ mask); }

template <class T>
T __shfl_up_sync(unsigned, T value, unsigned by) {
    return emulator::exchange(value)(threadIdx.x % 32 >= by ? threadIdx.x - by : threadIdx.x);
}

template <class T>
T __shfl_down_sync(unsigned, T value, unsigned by) {
    return emulator::exchange(value)(threadIdx.x % 32 + by < 32 ? threadIdx.x + by : threadIdx.x);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    const auto of = emulator::exchange(vote);
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; ++lane) votes |= (unsigned)of(lane) << lane;
    return votes;
}

inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote); }

// Integers only: float atomics would make results depend on the order of threads.
template <class T> concept Atomic = std::is_integral_v<T>;
template <Atomic T> T atomicAdd(T* at, T value) { const T old = *at; return *at = old + value, old; }
template <Atomic T> T atomicCAS(T* at, T expected, T value) { const T old = *at; return *at = old == expected ? value : old, old; }
template <Atomic T> T atomicOr(T* at, T value) { const T old = *at; return *at = old | value, old; }
template <Atomic T> T atomicMax(T* at, T value) { const T old = *at; return *at = std::max(old, value), old; }
template <Atomic T> T atomicMin(T* at, T value) { const T old = *at; return *at = std::min(old, value), old; }

inline float counted_fma(float a, float b, float c) { return ++emulator::counted[emulator::FLOAT32_TERMS], std::fma(a, b, c); }
inline double counted_fma(double a, double b, double c) { return ++emulator::counted[emulator::FLOAT64_TERMS], std::fma(a, b, c); }
#define fma counted_fma

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) << by % 32 >> 32; }
inline float __int_as_float(int x) { return emulator::recast<float>(x); }
inline int __float_as_int(float x) { return emulator::recast<int>(x); }
inline double __longlong_as_double(long long x) { return emulator::recast<double>(x); }
inline long long __double_as_longlong(double x) { return emulator::recast<long long>(x); }

// The twins of cuda_kernels/ptx.cuh, which its guard then leaves out.
#define GPUCLUST_PTX_CUH

template <class T> T* dynamic_shared() { return reinterpret_cast<T*>(emulator::dynamic_bytes); }
inline float half_to_float(unsigned short bits) { return emulator::recast<_Float16>(bits); }
inline void prefetch(const void*) {}

inline void tensor_multiply(int (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    emulator::counted[emulator::INT8_PRODUCTS] += 16 * 8 * 32 / 32;  // this lane's share
    struct Fragment { unsigned upper[2], lower[2], column[2]; };
    const auto of = emulator::exchange(Fragment{{a0, a2}, {a1, a3}, {b0, b1}});
    const unsigned lane = threadIdx.x % 32;
    typedef signed char Bytes __attribute__((vector_size(32)));
    typedef short Shorts __attribute__((vector_size(64)));
    Bytes rows[2], columns[2];
    for (int part = 0; part < 4; ++part)
        for (int i = 0; i < 2; ++i) {
            const Fragment row = of(lane / 4 * 4 + part), column = of((lane % 4 * 2 + i) * 4 + part);
            memcpy((char*)&rows[i] + 8 * part, i ? row.lower : row.upper, 8);
            memcpy((char*)&columns[i] + 8 * part, column.column, 8);
        }
    for (int e = 0; e < 4; ++e) {
        const Shorts terms = __builtin_convertvector(rows[e / 2], Shorts) * __builtin_convertvector(columns[e % 2], Shorts);
        long total = c[e];
#pragma GCC unroll 32
        for (int f = 0; f < 32; ++f) total += terms[f];
        emulator::require(total == (int)total, "an integer product overflowed");
        c[e] = (int)total;
    }
}
