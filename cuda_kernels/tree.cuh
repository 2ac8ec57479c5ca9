// A complete binary tree of boxes over tiles of 32 nearby rows.
//
// Node 1 is the root, node i has the children 2i and 2i + 1, and tile t is node `n_leaves + t`.
// Rows fill the slots from the left. Nodes past the last row are empty: their first row is NO_ROW.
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
    int* labels;          // the one label, or MIXED
    double* least_sizes;  // of those that are not zero; infinity if there is none
};
