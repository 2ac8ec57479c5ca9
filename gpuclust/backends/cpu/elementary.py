"""Our own exp and log. ``cuda_kernels/elementary.cuh`` makes the same operations in the same order.

Libraries differ in the last bit, so results would differ between machines. Both functions take a
scalar or a vector, of float32 or float64, and are within two units in the last place.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.vector import emit_call
from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for


class _Format(NamedTuple):
    mantissa: int  # bits
    bias: int
    exp_limit: float  # beyond ± this, exp is zero or infinite
    exp_degree: int  # the Taylor series on |r| <= ln(2)/2 is exact to rounding from here
    log_terms: int  # and so is atanh's on |s| <= 0.172
    ln2: tuple[float, float]  # the first part is short, so its multiples are exact


_FORMATS = {
    32: _Format(23, 127, 105.0, 7, 5, (0.693359375, -2.1219444005469057e-04)),
    64: _Format(52, 1023, 746.0, 13, 11, (0.6931471803691238, 1.9082149292705877e-10)),
}


class _Emitter:
    """Arithmetic on one LLVM float type, scalar or vector, and on its integer twin."""

    def __init__(self, builder: Any, kind: Any, width: int) -> None:
        self.builder, self.kind, self.format = builder, kind, _FORMATS[width]
        self.lanes = kind.count if isinstance(kind, ir.VectorType) else 0
        self.integer = (
            ir.VectorType(ir.IntType(width), self.lanes) if self.lanes else ir.IntType(width)
        )

    def real(self, value: float) -> Any:
        return self.kind([value] * self.lanes if self.lanes else value)

    def whole(self, value: int) -> Any:
        return self.integer([value] * self.lanes if self.lanes else value)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return emit_call(self.builder, "fma", [a, b, c])

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, self.real(coefficient))
        return total

    def _exp_parts(self, x: Any) -> tuple[Any, Any]:
        """exp(r) and n, the integer nearest to x / ln 2, such that exp(x) = 2^n · exp(r)."""
        b, form = self.builder, self.format
        rounder = self.real(1.5 * 2.0**form.mantissa)  # adding it leaves n in the low bits
        shifted = self.fma(x, self.real(1.4426950408889634), rounder)
        n = b.fsub(shifted, rounder)
        for part in form.ln2:
            x = self.fma(n, self.real(-part), x)
        series = self.polynomial(x, [1 / math.factorial(i) for i in range(form.exp_degree + 1)])
        return series, b.sub(b.bitcast(shifted, self.integer), b.bitcast(rounder, self.integer))

    def normal_exp(self, x: Any) -> Any:
        b, (series, power) = self.builder, self._exp_parts(x)
        exponent = b.shl(power, self.whole(self.format.mantissa))
        return b.bitcast(b.add(b.bitcast(series, self.integer), exponent), self.kind)

    def exp(self, x: Any) -> Any:
        b, form = self.builder, self.format
        for symbol, limit in ("<", -form.exp_limit), (">", form.exp_limit):
            x = b.select(b.fcmp_ordered(symbol, x, self.real(limit)), self.real(limit), x)
        result, power = self._exp_parts(x)
        half = b.ashr(power, self.whole(1))
        for part in half, b.sub(power, half):  # in two steps, to reach subnormals and infinity
            bits = b.shl(b.add(part, self.whole(form.bias)), self.whole(form.mantissa))
            result = b.fmul(result, b.bitcast(bits, self.kind))
        return result

    def log(self, x: Any) -> Any:
        """n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2^n · m and m lies in [√½, √2)."""
        b, form = self.builder, self.format
        bits, one = b.bitcast(x, self.integer), self.real(1.0)
        offset = b.sub(bits, b.bitcast(self.real(0.7071067811865476), self.integer))
        power = b.ashr(offset, self.whole(form.mantissa))
        m = b.bitcast(b.sub(bits, b.shl(power, self.whole(form.mantissa))), self.kind)
        s = b.fdiv(b.fsub(m, one), b.fadd(m, one))
        series = self.polynomial(b.fmul(s, s), [2 / (2 * i + 1) for i in range(form.log_terms)])
        n = b.sitofp(power, self.kind)
        low = self.fma(s, series, b.fmul(n, self.real(form.ln2[1])))
        return self.fma(n, self.real(form.ln2[0]), low)


def _function(name: str) -> Any:
    @intrinsic
    def function(_: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter = _Emitter(builder, values[0].type, getattr(x, "dtype", x).bitwidth)
            return getattr(emitter, name)(values[0])

        return x(x), emit

    return function


#: `log` is for positive normal numbers. Smaller ones give about the log of the least of those.
exp, log = _function("exp"), _function("log")
#: `exp` in fewer steps where that is a normal number, and nonsense elsewhere.
normal_exp = _function("normal_exp")


def elementary(function: Literal["exp", "log"], values: np.ndarray) -> np.ndarray:
    flat = np.require(values, requirements=["C", "W"]).reshape(-1)
    out = np.empty_like(flat)
    parallel_for(_elementary, len(flat), 4, function == "exp", flat, out)
    return out.reshape(values.shape)


@kernel
def _elementary(start: int, stop: int, is_exp: bool, values: Any, out: Any) -> None:
    x, y = simd.pointer(values), simd.pointer(out)
    for i in range(start, stop):
        y[i] = exp(x[i]) if is_exp else log(x[i])
