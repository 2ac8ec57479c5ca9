// What the tree and the screen share: a question's rules, and how candidates are ranked.
#pragma once
#include "tiles.cuh"

constexpr int NO_ROW = 0x7fffffff;  // also the rank of an empty place in a list

// The arguments of nearest_other, by row. Each may be null.
struct Rules {
    const int *labels, *tags;
    const double* sizes;
    const real* cores;
};

DEVICE real finished(real norm, int finish) {
    return finish == ROOT ? sqrt(norm) : finish == HALF ? norm * real(0.5) : finish == ARC ? our_arc(norm) : norm;
}

// No norm above this finishes at `value` or below. No chord exceeds its arc.
DEVICE real norm_reach(real value, int finish) {
    const real tiny = sizeof(real) == 4 ? 1.2e-38 : 2.3e-308;
    return finish == NONE ? value : fma(finish == HALF ? value * 2 : value * value, real(1.000001), tiny);
}

DEVICE real ward_weight(real a, real b) { return (a * b * 2) / (a + b); }

DEVICE bool before(real value, int rank, real other_value, int other_rank) {
    return value < other_value || (value == other_value && rank < other_rank);
}
