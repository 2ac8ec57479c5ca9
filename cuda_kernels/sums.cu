// Exact sums, and means from them: the twins of backends/cpu/sums.py. Bound by atomics.
#include "sums.cuh"

constexpr int LANE_PER_ROW = 8;  // with fewer features than this, a warp per row would sit idle

// Count each row under its label. With `counted`, only rows whose label has changed are touched.
KERNEL exact_sums(Points points, const int* labels, int* counted, Sums sums) {
    sums.open();
    const i64 n = points.n_rows, d = points.n_features;
    const auto move = [&](i64 row, int from, int to, int start, int step) {
        for (i64 f = start; f <= d; f += step) sums.move(row, f, f < d ? points(row, f) : 1, from, to);
    };
    for (i64 first = thread_index() - lane(); first < n; first += thread_count()) {
        const i64 row = first + lane();
        const int to = row < n ? labels[row] : -1, from = row < n && counted ? counted[row] : -1;
        if (to != from && counted) counted[row] = to;
        if (d < LANE_PER_ROW) {
            if (to != from) move(row, from, to, 0, 1);
            continue;
        }
        for (unsigned moved = __ballot_sync(WHOLE_WARP, to != from); moved; moved &= moved - 1) {
            const int i = __ffs(moved) - 1;
            move(first + i, __shfl_sync(WHOLE_WARP, from, i), __shfl_sync(WHOLE_WARP, to, i), lane(), 32);
        }
    }
    sums.close();
}

// A sum's top 62 bits as (high + low) * 2^exponent; the last bit records any below it.
struct Leading {
    double high, low;
    int exponent = 0;

    DEVICE Leading(const i64* limbs, const Sums& sums) {
        const int width = (int)sums.width;
        i64 carry = 0, window = 0;
        for (int limb = 0; limb < sums.limbs; ++limb) carry = (carry + limbs[limb * sums.columns]) >> width;
        const int sign = carry < 0 ? -1 : 1;
        carry = 0;
        for (int limb = 0; limb < sums.limbs || carry; ++limb) {
            if (limb < sums.limbs) carry += sign * limbs[limb * sums.columns];
            const i64 digit = carry & ((1ll << width) - 1);
            carry >>= width;
            if (!digit) continue;
            const int room = __clzll(digit) - 2, drop = window ? smaller(limb * width - room - exponent, 62) : 0;
            window = digit << room | window >> drop | ((window & ((1ll << drop) - 1)) != 0);
            exponent = limb * width - room;
        }
        high = sign * (double)window;
        low = (double)(sign * (window - (i64)(double)window));
    }
};

DEVICE double scaled(double value, int exponent) {
    const i64 half = larger(exponent >> 1, -1022), rest = larger<i64>(exponent - half, -1022);
    return value * __longlong_as_double((half + 1023) << 52) * __longlong_as_double((rest + 1023) << 52);
}

// A warp per segment: lanes take the features, and all make the sums that run in order.
KERNEL exact_means(Sums sums, i64 k, i64 d, double tolerance, const bool* stale, const real* all_previous,
                   real* means, double* shifts) {
    const i64 j = thread_index() / 32;
    if (j >= k) return;
    const i64* table = sums.table + j * sums.limbs * sums.columns;
    const real* previous = all_previous + j * d;
    real* mean = means + j * d;
    const Leading weight(table + d, sums);
    bool keep = weight.high == 0 || (stale && !stale[j]);
    for (i64 f = lane(); f < d && !keep; f += 32) {
        const Leading sum(table + f, sums);
        const double quotient = sum.high / weight.high;
        const double remainder = fma(-quotient, weight.low, fma(-quotient, weight.high, sum.high) + sum.low);
        mean[f] = (real)scaled(quotient + remainder / weight.high, sum.exponent - weight.exponent);
    }
    double length = 1, shift = 0;
    __syncwarp();
    if (tolerance < INF && !keep) {
        length = 0;
        for_each_in_order(d, [&](i64 f) { return (double)mean[f]; }, [&](double value) { length = fma(value, value, length); });
        keep = length == 0;
    }
    __syncwarp();
    for (i64 f = lane(); f < d; f += 32) {
        if (keep) mean[f] = previous[f];
        else if (fabs(length - 1) > tolerance) mean[f] = (real)(mean[f] / sqrt(length));
    }
    __syncwarp();
    const auto step = [&](i64 f) { return (double)mean[f] - previous[f]; };
    if (!keep) for_each_in_order(d, step, [&](double value) { shift = fma(value, value, shift); });
    if (lane() == 0) shifts[j] = weight.high == 0 ? -1 : shift;
}

// Three neighbouring limbs in registers: values of like size need no atomics.
struct LimbCache {
    int first = 0;
    i64 digits[3] = {};

    DEVICE void flush(const Sums& limbs) {
#pragma unroll
        for (int i = 0; i < 3; ++i)
            if (digits[i]) limbs.add(first + i, digits[i]), digits[i] = 0;
    }

    DEVICE void add(double value, const Sums& limbs) {
        const i64 bits = __double_as_longlong(value);
        int exponent = bits >> 52 & 0x7ff;
        i64 mantissa = bits & ((1ll << 52) - 1);
        if (exponent) --exponent, mantissa |= 1ll << 52;
        if (!mantissa) return;
        if (bits < 0) mantissa = -mantissa;
        if (exponent / 32 != first) flush(limbs), first = exponent / 32;
        const i64 upper = mantissa >> (32 - exponent % 32);
        digits[0] += (u64)mantissa << exponent % 32 & 0xffffffff;
        digits[1] += upper & 0xffffffff;
        digits[2] += upper >> 32;
    }
};

// `total` is a table of totals.TOTAL_LIMBS limbs.
KERNEL exact_total(const real* values, i64 n, Sums total) {
    total.open();
    LimbCache products, errors;
    for (i64 i = thread_index(); i < n; i += thread_count()) {
        double value = values[i];
        if (total.weights) {
            const double product = value * total.weights[i];
            errors.add(fma(value, total.weights[i], -product), total);
            value = product;
        }
        products.add(value, total);
    }
    products.flush(total), errors.flush(total);
    total.close();
}
