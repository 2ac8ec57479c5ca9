// Disjoint sets without locks. A root is its own parent, and the lowest row of its set.
#pragma once
#include "common.cuh"

// Parents only ever fall, and a stale one is still in the same set, so plain reads are safe.
DEVICE int root_of(int* parents, int row) {
    for (int parent; (parent = parents[row]) != row; row = parent) {
        const int grandparent = parents[parent];
        if (grandparent != parent) atomicMin(parents + row, grandparent);
    }
    return row;
}

// The higher root is hooked under the lower, which is returned. If another thread hooked it first,
// what it was hooked to is joined in turn, so no link is lost.
DEVICE int unite(int* parents, int a, int b) {
    for (;;) {
        a = root_of(parents, a), b = root_of(parents, b);
        if (a == b) return a;
        const int high = larger(a, b);
        b = smaller(a, b), a = atomicMin(parents + high, b);
        if (a == high) return b;
    }
}
