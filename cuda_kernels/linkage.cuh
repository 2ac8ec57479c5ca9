// The twins of backends/families/linkage.py. Linkage is all in double.
#pragma once
#include "tree.cuh"

enum Link { WARD, MEAN_SQUARE, AVERAGE, COMPLETE };

// The distance that average linkage adds up. A p of -1 is ARCS.
DEVICE double length_of(double norm, double p) { return NORM != SQUARED ? norm : p == -1 ? our_arc(norm) : sqrt(norm); }

struct Members {
    const double* points;
    const double* weights;
    int* following;
};

struct Clusters {
    double *centres, *sizes, *spreads;
    int *first, *last, *counts;
};
