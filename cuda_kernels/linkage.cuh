// The twins of backends/families/linkage.py. Linkage is all in double.
#pragma once
#include "tree.cuh"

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
