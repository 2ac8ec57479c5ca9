// Our own exp and log: the operations of backends/cpu/elementary.py, in the same order.
#pragma once
#include "common.cuh"

template <class T> struct Format;

template <> struct Format<float> {
    typedef int Bits;
    typedef unsigned Unsigned;
    static constexpr int mantissa = 23, bias = 127, exp_degree = 7, log_terms = 5;
    static constexpr double exp_limit = 105, ln2_high = 0.693359375, ln2_low = -2.1219444005469057e-04;
    static DEVICE Bits bits(float x) { return __float_as_int(x); }
    static DEVICE float value(Bits x) { return __int_as_float(x); }
};

template <> struct Format<double> {
    typedef i64 Bits;
    typedef u64 Unsigned;
    static constexpr int mantissa = 52, bias = 1023, exp_degree = 13, log_terms = 11;
    static constexpr double exp_limit = 746, ln2_high = 0.6931471803691238, ln2_low = 1.9082149292705877e-10;
    static DEVICE Bits bits(double x) { return __double_as_longlong(x); }
    static DEVICE double value(Bits x) { return __longlong_as_double(x); }
};

template <int I> struct Factorial { static constexpr double value = I * Factorial<I - 1>::value; };
template <> struct Factorial<0> { static constexpr double value = 1; };

template <int I, class T>
DEVICE T exp_series(T x) {
    constexpr T coefficient = T(1 / Factorial<I>::value);
    if constexpr (I == Format<T>::exp_degree) return coefficient;
    else return fma(exp_series<I + 1>(x), x, coefficient);
}

template <int I, class T>
DEVICE T atanh_series(T square) {
    constexpr T coefficient = T(2.0 / (2 * I + 1));
    if constexpr (I == Format<T>::log_terms - 1) return coefficient;
    else return fma(atanh_series<I + 1>(square), square, coefficient);
}

template <class T>
DEVICE T our_exp(T x) {
    typedef Format<T> F;
    x = x < T(-F::exp_limit) ? T(-F::exp_limit) : x;
    x = x > T(F::exp_limit) ? T(F::exp_limit) : x;
    const T rounder = T(1.5) * T(1ll << F::mantissa);
    const T shifted = fma(x, T(1.4426950408889634), rounder), n = shifted - rounder;
    const T r = fma(n, T(-F::ln2_low), fma(n, T(-F::ln2_high), x));
    const typename F::Bits power = F::bits(shifted) - F::bits(rounder), half = power >> 1;
    return exp_series<0>(r) * F::value((half + F::bias) << F::mantissa) *
           F::value((power - half + F::bias) << F::mantissa);
}

// For positive normal numbers.
template <class T>
DEVICE T our_log(T x) {
    typedef Format<T> F;
    const typename F::Bits power = (F::bits(x) - F::bits(T(0.7071067811865476))) >> F::mantissa;
    const T m = F::value(F::bits(x) - ((typename F::Unsigned)power << F::mantissa));
    const T s = (m - 1) / (m + 1), n = T(power);
    return fma(n, T(F::ln2_high), fma(s, atanh_series<0>(s * s), n * T(F::ln2_low)));
}

// The angle between unit vectors, from their squared chord, which is always a double.
template <int N> struct Central { static constexpr double value = Central<N - 1>::value * (4 * N - 2) / N; };
template <> struct Central<0> { static constexpr double value = 1; };

template <int N>
DEVICE double arc_series(double square) {
    constexpr double coefficient = 2 / (N * N * Central<N>::value);
    if constexpr (N == 18) return coefficient;
    else return fma(arc_series<N + 1>(square), square, coefficient);
}

DEVICE float our_arc(float square) { return square; }
DEVICE double our_arc(double square) {
    double s = square < 4 ? square : 4;
    for (int i = 0; i < 2; ++i) s = s / (2 + sqrt(4 - s));
    return square < 8 ? 4 * sqrt(s * arc_series<1>(s)) : square;
}
