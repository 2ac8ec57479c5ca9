"""Correctly rounded square roots of a wide vector, from the divider and the FMA pipes at once.

With few features the divider is the limit of a float64 distance, and the other pipes wait.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import emit_call, emit_joined, emit_pieces

LEAST = 2.0**-800  # above this, x - g² cannot underflow
_EIGHT, _MASK = ir.VectorType(ir.DoubleType(), 8), ir.IntType(8)


def _by_iteration(b: Any, x: Any) -> tuple[Any, Any]:
    """Eight roots, and a mask of those that might be wrong: about one in ten million.

    AVX-512 estimates y = 1/√x within 2⁻¹⁴, and a step of third order brings y and g = x·y within
    2⁻⁴⁰. So √x = g + (x - g²) / (g + √x) lies between the two g + (x - g²)·y·(½ ± 2⁻³⁸). Rounding
    is monotonic: where those round alike, so does √x. Zero gets y = 0, and so comes out right.
    """

    def fma(*terms: Any) -> Any:
        return emit_call(b, "fma", [_EIGHT([t] * 8) if type(t) is float else t for t in terms])

    shape, zero = ir.FunctionType(_EIGHT, [_EIGHT, _EIGHT, _MASK]), _EIGHT(None)
    estimate = cgutils.get_or_insert_function(b.module, shape, "llvm.x86.avx512.rsqrt14.pd.512")
    usable = b.fcmp_ordered(">=", x, _EIGHT([LEAST] * 8))
    y = b.call(estimate, [x, zero, b.bitcast(usable, _MASK)])
    g = b.fmul(x, y)
    r = fma(b.fneg(g), y, 1.0)
    step = b.fmul(r, fma(r, 0.375, 0.5))
    g, y = fma(g, step, g), fma(y, step, y)
    rest = b.fmul(fma(b.fneg(g), g, x), y)
    low, high = fma(rest, 0.5 - 2.0**-38, g), fma(rest, 0.5 + 2.0**-38, g)
    tiny = b.and_(b.not_(usable), b.fcmp_unordered("!=", x, zero))
    return low, b.bitcast(b.or_(b.fcmp_unordered("!=", low, high), tiny), _MASK)


@intrinsic
def wide_roots(_: Any, squares: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not simd.AVX512 or squares.dtype != types.float64:
            return emit_call(builder, "sqrt", list(values))
        pieces, unsure = emit_pieces(builder, values[0], 8), _MASK(0)
        for i in range(0, len(pieces), 2):
            pieces[i] = emit_call(builder, "sqrt", [pieces[i]])
            pieces[i + 1], doubts = _by_iteration(builder, pieces[i + 1])
            unsure = builder.or_(unsure, doubts)
        roots = cgutils.alloca_once_value(builder, emit_joined(builder, pieces))
        with builder.if_then(builder.icmp_unsigned("!=", unsure, _MASK(0)), likely=False):
            builder.store(emit_call(builder, "sqrt", list(values)), roots)
        return builder.load(roots)

    return squares(squares), emit
