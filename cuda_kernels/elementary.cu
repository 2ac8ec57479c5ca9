// exp or log of an array: a thread per element.
#include "elementary.cuh"

KERNEL elementary(i64 is_exp, const real* values, i64 n, real* out) {
    for (i64 i = thread_index(); i < n; i += thread_count())
        out[i] = is_exp ? our_exp(values[i]) : our_log(values[i]);
}
