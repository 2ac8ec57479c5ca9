// The card's box tree: a complete binary tree of boxes over tiles of 32 nearby rows.
//
// Node 1 is the root, node i has the children 2i and 2i + 1, and tile t is node `n_leaves + t`.
// Rows fill the slots from the left. Nodes past the last row are empty: their first row is NO_ROW.
// walk.cu descends a level at a time, and cluster_search.cu five: to nodes 32i to 32i + 31.
#pragma once
#include "ranking.cuh"

constexpr int LEAF = 32, MIXED = -1;

struct Tree {
    int* order;       // the row in each slot
    real* tiles;      // tile, feature, lane; the last row fills the last tile
    real* boxes;      // node, feature, lowest and highest
    int* first_rows;  // the lowest row under each node
    i64 n_rows, n_features, n_leaves;
};

// What the rules come to under each node.
struct Summary {
    int* labels;            // the one label, or MIXED
    double* least_weights;  // among rows whose size is not zero; infinity if there is none
    real* least_cores;
};

// Add a feature's difference to a norm. Minkowski's gets Chebyshev's, which it starts from.
template <int KIND>
DEVICE real add_term(real total, real t) {
    return KIND == SQUARED ? fma(t, t, total) : KIND == MANHATTAN ? total + fabs(t) : fmax(total, fabs(t));
}

// The defining norm of tiles.cuh, between two points whose features are STEP apart.
template <int KIND, int STEP>
DEVICE real norm_between(const real* x, const real* y, int d, real p) {
    real total = 0, powers = 0;
    for (int f = 0; f < d * STEP; f += STEP) total = add_term<KIND>(total, x[f] - y[f]);
    if (KIND != MINKOWSKI || total == 0) return total;
    for (int f = 0; f < d * STEP; f += STEP)
        if (x[f] != y[f]) powers += our_exp(our_log(fabs(x[f] - y[f]) / total) * p);
    return total * our_exp(our_log(powers) / p);
}

// A lower bound on the norm from such a point to any row under a node. Rounding is monotonic, so it needs no margin.
template <int KIND, int STEP>
DEVICE real norm_to_box(const Tree& tree, i64 node, const real* x) {
    const real* box = tree.boxes + 2 * node * tree.n_features;
    real total = 0;
    for (int f = 0; f < (int)tree.n_features; ++f)
        total = add_term<KIND>(total, x[f * STEP] - fmin(fmax(x[f * STEP], box[2 * f]), box[2 * f + 1]));
    return total;
}
