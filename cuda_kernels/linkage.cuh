// The twins of backends/clusters.py, and the norm between two rows. Linkage is all in double.
#pragma once
#include "tiles.cuh"

enum Link { WARD, MEAN_SQUARE, AVERAGE, COMPLETE };

struct Members {
    const double* points;
    const double* weights;
    int* following;
};

struct Clusters {
    double *centres, *sizes, *spreads;
    int *first, *last, *counts;
};

template <int KIND>
DEVICE double add_term(double total, double t) {
    if (KIND == SQUARED) return fma(t, t, total);
    return KIND == MANHATTAN ? total + fabs(t) : fmax(total, fabs(t));
}

// The defining norm, as in tiles.cuh.
template <int KIND>
DEVICE double norm_between(const double* x, const double* y, int d, double p) {
    double total = 0;
    for (int f = 0; f < d; ++f) total = add_term<KIND>(total, x[f] - y[f]);
    if (KIND != MINKOWSKI || total == 0) return total;
    double powers = 0;
    for (int f = 0; f < d; ++f)
        if (x[f] != y[f]) powers += our_exp(our_log(fabs(x[f] - y[f]) / total) * p);
    return total * our_exp(our_log(powers) / p);
}

DEVICE double ward_factor(double a, double b) { return b * (2 * a) / (b + a); }
