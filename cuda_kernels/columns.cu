// Running sums down the columns of a table: the twins of backends/cpu/linkage/columns.py.
// A thread per column, so a warp reads whole lines. Reading the table is the limit, and the loops
// are unrolled to keep several reads in flight.
#include "common.cuh"

KERNEL fold_rows(const real* __restrict__ table, i64 n_rows, i64 n_columns, double* sums, double* largest) {
    for (i64 column = thread_index(); column < n_columns; column += thread_count()) {
        double sum = sums[column];
        real most = 0;
#pragma unroll 8
        for (i64 row = 0; row < n_rows; ++row) {
            const real value = table[row * n_columns + column];
            sum += value;
            most = larger(value, most);
        }
        sums[column] = sum;
        largest[column] = larger((double)most, largest[column]);
    }
}

struct Step { double a, b, gain, column; };

// `spoilt` starts at zero, and ends as the number of steps from the first upset on.
KERNEL_OF_BLOCKS(4) first_upset(const real* __restrict__ table, i64 n_steps, i64 n_columns, const double* sums,
                                const double* totals, const Step* __restrict__ plan, u64* spoilt) {
    i64 most = 0;
    for (i64 column = thread_index(); column < n_columns; column += thread_count()) {
        const double total = totals[column], place = (double)column;
        double sum = sums[column];
#pragma unroll 4
        for (i64 t = 0; t < n_steps; ++t) {
            const Step step = plan[t];
            const double gain = (total - sum) * step.a - sum * step.b;
            if (gain > step.gain || (gain == step.gain && place < step.column)) most = larger(most, n_steps - t);
            sum += table[t * n_columns + column];
        }
    }
    most = warp_max(most);
    if (most && lane() == 0) atomicMax(spoilt, (u64)most);
}
