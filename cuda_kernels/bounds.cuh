// A row's label, an upper bound on its distance to that centre, and one lower bound for all others.
#pragma once
#include "common.cuh"

struct Bounds {
    int* labels;
    real *upper, *lower;
    const Margins* margins;
    const real* drifts;  // how far each centre has just moved; null before the first pass
    i64 n_centres;

    // The whole warp must call this. Every warp finds it anew, which saves a launch.
    DEVICE real largest_drift() const {
        real largest = 0;
        for (int j = lane(); drifts && j < n_centres; j += 32) largest = larger(largest, drifts[j]);
        return warp_max(largest);
    }

    // Loosen a row's bounds by those moves. True if they no longer prove its label.
    DEVICE bool loosen(i64 row, real largest) const {
        if (!drifts) return true;
        const real near = (upper[row] + drifts[labels[row]]) * margins->up, far = (lower[row] - largest) * margins->down;
        upper[row] = near, lower[row] = far;
        return near >= far;
    }
};
