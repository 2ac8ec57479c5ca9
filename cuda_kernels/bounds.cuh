// A row's label, an upper bound on its distance to that centre, and one lower bound for all others.
#pragma once
#include "common.cuh"

struct Bounds {
    int* labels;
    real *upper, *lower;
    const Margins* margins;
    const real* drifts;           // how far each centre has just moved; null before the first pass
    const double* largest_drift;

    // Loosen a row's bounds by those moves. True if they no longer prove its label.
    DEVICE bool loosen(i64 row) const {
        if (!drifts) return true;
        const real near = upper[row] = (upper[row] + drifts[labels[row]]) * margins->up;
        const real far = lower[row] = (lower[row] - (real)*largest_drift) * margins->down;
        return near >= far;
    }
};
