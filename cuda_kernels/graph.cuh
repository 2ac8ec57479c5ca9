// The twin of records.Graph: a sparse matrix in CSR form.
#pragma once
#include "common.cuh"

struct Graph {
    i64* indptr;
    int* indices;
    double* weights;
    i64 n_columns;
};
