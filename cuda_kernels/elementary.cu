// exp, log or arc of an array: a thread per element.
#include "elementary.cuh"

KERNEL elementary(i64 function, const real* values, i64 n, real* out) {
    for (i64 i = thread_index(); i < n; i += thread_count())
        out[i] = function == 0 ? our_exp(values[i]) : function == 1 ? our_log(values[i]) : our_arc(values[i]);
}
