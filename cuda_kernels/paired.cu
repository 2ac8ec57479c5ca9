// Distances between listed pairs of rows: the twin of backends/cpu/paired.py.
// A thread per pair adds its terms in feature order. Gathering the rows is the limit.
#include "tiles.cuh"

KERNEL_OF_BLOCKS(4) paired_distances(Points points, const i64* first, const i64* second, i64 n_pairs, i64 norm,
                                     i64 finish, double parameter, real* out) {
    const real p = (real)parameter;
    for (i64 pair = thread_index(); pair < n_pairs; pair += thread_count()) {
        const i64 a = first[pair], b = second[pair];
        real total = 0;
        for (i64 f = 0; f < points.n_features; ++f) {
            const real t = fabs(points(a, f) - points(b, f));
            total = norm == SQUARED ? fma(t, t, total) : norm == MANHATTAN ? total + t : fmax(total, t);
        }
        if (norm == MINKOWSKI && total > 0) {
            real powers = 0;
            for (i64 f = 0; f < points.n_features; ++f) {
                const real t = fabs(points(a, f) - points(b, f));
                if (t != 0) powers += our_exp(our_log(t / total) * p);
            }
            total *= our_exp(our_log(powers) / p);
        }
        out[pair] = finished(total, finish, p);
    }
}
