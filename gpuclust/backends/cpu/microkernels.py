"""Inner loops that are emitted whole, because their state has to stay in registers.

Numba cannot unroll a loop over a tuple of vectors, so these are `simd.instruction`s.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, types
from numba.core.types import Integer, Type

from gpuclust.backends.cpu.simd import (
    AVX512,
    FEATURES,
    I32,
    I64,
    Definition,
    Pointer,
    Vector,
    emit_call,
    emit_joined,
    emit_load,
    emit_named,
    emit_pieces,
    emit_splat,
    emit_store,
    instruction,
    llvm_type,
    vector_of,
)
from gpuclust.host.jit import Compiled

# Distances.


def add_square(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    t = b.fsub(x, y)
    return emit_call(b, "fma", [t, t, total])


def add_absolute(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    return b.fadd(total, emit_call(b, "fabs", [b.fsub(x, y)]))


def add_float_product(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    return emit_call(b, "fma", [x, y, total])


def max_absolute(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    size = emit_call(b, "fabs", [b.fsub(x, y)])
    return b.select(b.fcmp_ordered(">", size, total), size, total)


#: Whether the host multiplies 32-bit words as two 16-bit integers each, or as four bytes.
HAS_PAIR_PRODUCTS = "+avx2" in FEATURES.split(",")
HAS_BYTE_PRODUCTS = bool({"+avx512vnni", "+avxvnni"} & set(FEATURES.split(",")))


def add_product(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    return b.add(total, b.mul(x, y))


def add_pair_products(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    """Add to each 32-bit lane the two products of its signed halves."""
    if not HAS_PAIR_PRODUCTS:  # never run, but it has to compile
        return total
    is_wide = "+avx512bw" in FEATURES.split(",")
    lanes, name = (16, "avx512.pmaddw.d.512") if is_wide else (8, "avx2.pmadd.wd")
    shorts, sums = ir.VectorType(ir.IntType(16), 2 * lanes), []
    for part, *factors in zip(*(emit_pieces(b, v, lanes) for v in (total, x, y)), strict=True):
        halves = [b.bitcast(factor, shorts) for factor in factors]
        sums.append(b.add(part, emit_named(b, f"llvm.x86.{name}", halves, part.type)))
    return emit_joined(b, sums)


def add_byte_products(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    """Add to each 32-bit lane the four products of its bytes: unsigned in `x`, signed in `y`."""
    lanes = 16 if AVX512 else 8
    name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    pieces = zip(*(emit_pieces(b, vector, lanes) for vector in (total, x, y)), strict=True)
    return emit_joined(b, [emit_named(b, name, terms, terms[0].type) for terms in pieces])


#: What `add_code_products` adds to each byte of its `x`.
CODE_BIAS = 128 * HAS_BYTE_PRODUCTS


def add_code_products(b: IRBuilder, total: Value, x: Value, y: Value) -> Value:
    """Add to each 32-bit lane the four products of its signed bytes, all within ±127."""
    lanes = total.type.count
    if HAS_BYTE_PRODUCTS:
        return add_byte_products(b, total, b.xor(x, x.type([0x80808080] * lanes)), y)

    def halves(vector: Value) -> tuple[Value, Value]:
        shift = vector.type([vector.type.element.width // 2] * vector.type.count)
        return b.ashr(b.shl(vector, shift), shift), b.ashr(vector, shift)

    shorts = ir.VectorType(ir.IntType(16), 2 * lanes)
    factors = zip(*(halves(b.bitcast(words, shorts)) for words in (x, y)), strict=True)
    sums = b.bitcast(b.add(*(b.mul(*pair) for pair in factors)), total.type)  # 2 · 127² < 2^15
    return b.add(total, b.add(*halves(sums)))


@instruction
def pair_products(total: Vector, x: Vector, y: Vector) -> Definition:
    return total(total, x, y), add_pair_products


@instruction
def code_products(total: Vector, x: Vector, y: Vector) -> Definition:
    return total(total, x, y), add_code_products


def lattice_function(lanes: int, n_centres: int) -> Compiled:
    """An instruction that scores a tile of `lanes` rows against `n_centres` of a like tile."""

    def scores(pairs: Pointer, panel: Pointer, n_pairs: Integer) -> Definition:
        """For each centre, its entry in the panel's first line plus its products with the rows."""
        vector = Vector(pairs.dtype, lanes)

        def emit(b: IRBuilder, pairs: Value, panel: Value, n_pairs: Value) -> Value:
            def entries(line: Value) -> list[Value]:
                at = b.gep(panel, [b.mul(line, I64(lanes))])
                return [emit_splat(b, b.load(b.gep(at, [I64(j)])), lanes) for j in range(n_centres)]

            totals = [cgutils.alloca_once_value(b, base) for base in entries(I64(0))]
            with cgutils.for_range(b, n_pairs) as loop:
                x = emit_load(b, pairs, b.mul(loop.index, I64(lanes)), llvm_type(vector))
                for total, y in zip(totals, entries(b.add(loop.index, I64(1))), strict=True):
                    b.store(add_pair_products(b, b.load(total), x, y), total)
            return cgutils.pack_array(b, [b.load(total) for total in totals])

        return types.UniTuple(vector, n_centres)(pairs, panel, types.intp), emit

    return instruction(scores)


def tile_function(accumulate: Callable[..., Value], n_bytes: int = 0, lanes: int = 0) -> Compiled:
    """A loop over features that emits ``total = accumulate(builder, total, lanes, broadcast)``."""

    def norms(tile: Pointer, rows: Pointer, offsets: types.UniTuple, d: Integer) -> Definition:
        """One vector per offset: the norms between the tile's lanes and ``rows[offset:]``."""
        vector = vector_of(tile.dtype, n_bytes, lanes)

        def emit(b: IRBuilder, tile: Value, rows: Value, offsets: Value, d: Value) -> Value:
            starts = [b.gep(rows, [at]) for at in cgutils.unpack_tuple(b, offsets)]
            totals = [cgutils.alloca_once_value(b, llvm_type(vector)(None)) for _ in starts]
            with cgutils.for_range(b, d) as loop:
                x = emit_load(b, tile, b.mul(loop.index, I64(vector.lanes)), llvm_type(vector))
                for start, total in zip(starts, totals, strict=True):
                    y = emit_splat(b, b.load(b.gep(start, [loop.index])), vector.lanes)
                    b.store(accumulate(b, b.load(total), x, y), total)
            return cgutils.pack_array(b, [b.load(total) for total in totals])

        shape = types.UniTuple(types.intp, len(offsets))
        return types.UniTuple(vector, len(offsets))(tile, rows, shape, types.intp), emit

    return instruction(norms)


def pair_function(n_bytes: int) -> Compiled:
    """An instruction for as many distances between listed rows as fill `n_bytes`."""

    def squares(rows: Pointer, firsts: Pointer, seconds: Pointer, length: Integer) -> Definition:
        """In lane i, the defining distance between the `rows` `firsts[i]` and `seconds[i]`.

        Differences are taken along the rows and transposed in registers. Both sides are padded
        with zeros to `length`, and adding a zero changes no sum.
        """
        vector = vector_of(rows.dtype, n_bytes)
        side = vector.lanes // 2
        kind = llvm_type(Vector(rows.dtype, side))

        def emit(b: IRBuilder, rows: Value, firsts: Value, seconds: Value, length: Value) -> Value:
            totals = [cgutils.alloca_once_value(b, kind(None)) for _ in range(2)]
            numbers = [
                [b.load(b.gep(listed, [I64(i)])) for listed in (firsts, seconds)]
                for i in range(vector.lanes)
            ]
            pairs = [[b.gep(rows, [b.mul(length, i)]) for i in pair] for pair in numbers]
            with cgutils.for_range_slice(b, I64(0), length, I64(side)) as (f, _):
                for total, square in zip(totals, (pairs[:side], pairs[side:]), strict=True):
                    lines = ([emit_load(b, row, f, kind) for row in pair] for pair in square)
                    for t in _emit_transpose(b, [b.fsub(x, y) for x, y in lines]):
                        b.store(emit_call(b, "fma", [t, t, b.load(total)]), total)
            return emit_joined(b, [b.load(total) for total in totals])

        return vector(rows, firsts, seconds, types.intp), emit

    return instruction(squares)


def outer_product_function(n_lines: int, n_bytes: int) -> Compiled:
    """An instruction that keeps `n_lines` vectors of sums in registers."""

    def add_products(
        sums: Pointer, width: Integer, t: Pointer, u: Pointer, step: Integer, count: Integer
    ) -> Definition:
        """For each line j of `sums`, and each row i in order, add ``t[i, j] * u[i, :]``."""
        kind = llvm_type(vector_of(sums.dtype, n_bytes))

        def emit(b: IRBuilder, *values: Value) -> None:
            sums, width, t, u, step, count = values
            lines = [b.mul(width, I64(j)) for j in range(n_lines)]
            totals = [cgutils.alloca_once_value(b, emit_load(b, sums, at, kind)) for at in lines]
            with cgutils.for_range(b, count) as loop:
                at = b.mul(loop.index, step)
                row = emit_load(b, u, at, kind)
                for j, total in enumerate(totals):
                    factor = emit_splat(b, b.load(b.gep(t, [b.add(at, I64(j))])), kind.count)
                    b.store(emit_call(b, "fma", [factor, row, b.load(total)]), total)
            for at, total in zip(lines, totals, strict=True):
                emit_store(b, sums, at, b.load(total))

        return types.none(sums, types.intp, t, u, types.intp, types.intp), emit

    return instruction(add_products)


# Transposing.


def _emit_swap(b: IRBuilder, x: Value, y: Value, size: int) -> list[Value]:
    """Swap the odd runs of `size` lanes in `x` with the even ones in `y`."""
    n = x.type.count
    low = [lane + n - size if lane & size else lane for lane in range(n)]
    masks = [ir.VectorType(I32, n)([lane + more for lane in low]) for more in (0, size)]
    return [b.shuffle_vector(x, y, mask) for mask in masks]


def _emit_transpose(b: IRBuilder, rows: list[Value]) -> list[Value]:
    """Of each square in vectors of n lanes, by swapping ever larger blocks across its diagonal."""
    rows = list(rows)
    for size in (1 << bit for bit in range(len(rows).bit_length() - 1)):
        for i in range(len(rows)):
            if not i & size:
                rows[i], rows[i + size] = _emit_swap(b, rows[i], rows[i + size], size)
    return rows


def minima_function(n_rows: int, lanes: int) -> Compiled:
    """An instruction for the least float in each of `n_rows` consecutive rows of `lanes`."""

    def minima(rows: Pointer) -> Definition:
        def emit(b: IRBuilder, first: Value) -> Value:
            def lesser(x: Value, y: Value) -> Value:
                return b.select(b.fcmp_ordered("<", x, y), x, y)

            kind, size = llvm_type(Vector(rows.dtype, lanes)), 1
            lines = [emit_load(b, first, I64(i * lanes), kind) for i in range(n_rows)]
            while len(lines) > 1:  # each step of a transpose halves the vectors
                pairs = zip(lines[::2], lines[1::2], strict=True)
                lines, size = [lesser(*_emit_swap(b, x, y, size)) for x, y in pairs], 2 * size
            return functools.reduce(lesser, emit_pieces(b, lines[0], n_rows))

        return Vector(rows.dtype, n_rows)(rows), emit

    return instruction(minima)


# Loading stored elements of any type as floats, of the type that `like` or `out` points to.
# Numba has no float16, so such data arrives as uint16 with `half` set.


def _decode_half(b: IRBuilder, bits: Value) -> Value:
    lanes = bits.type.count
    words, floats = ir.VectorType(I32, lanes), ir.VectorType(ir.FloatType(), lanes)
    bits = b.zext(bits, words)

    def masked(mask: int, shift: int) -> Value:
        return b.shl(b.and_(bits, words([mask] * lanes)), words([shift] * lanes))

    magnitude = masked(0x7FFF, 13)
    rebiased = b.fmul(b.bitcast(magnitude, floats), floats([2.0**112] * lanes))
    special = b.icmp_unsigned(">=", magnitude, words([0x7C00 << 13] * lanes))  # inf or NaN
    saturated = b.or_(magnitude, words([0x7F800000] * lanes))
    value = b.select(special, saturated, b.bitcast(rebiased, words))
    return b.bitcast(b.or_(value, masked(0x8000, 16)), floats)


def _widener(stored: Type, wanted: Type, lanes: int) -> Callable[..., Value]:
    """An emitter that loads `lanes` elements, or those of them that a mask picks."""
    source, target = llvm_type(Vector(stored, lanes)), llvm_type(Vector(wanted, lanes))

    def emit(b: IRBuilder, data: Value, at: Value, half: Value, mask: Value | None = None) -> Value:
        if mask is None:
            loaded = emit_load(b, data, at, source)
        else:
            name = f"llvm.masked.load.v{lanes}{source.element.intrinsic_name}.p0"
            address = b.bitcast(b.gep(data, [at]), source.as_pointer())
            loaded = emit_named(b, name, [address, I32(1), mask, source(None)], source)
        if isinstance(stored, types.Float):
            return (b.fpext if wanted.bitwidth > stored.bitwidth else b.fptrunc)(loaded, target)
        plain = (b.sitofp if stored.signed else b.uitofp)(loaded, target)
        if stored != types.uint16:
            return plain
        return b.select(half, b.fpext(_decode_half(b, loaded), target), plain)

    return emit


@instruction
def widen_one(data: Pointer, offset: Integer, half: types.Boolean, like: Pointer) -> Definition:
    widen = _widener(data.dtype, like.dtype, 1)
    signature = like.dtype(data, types.intp, types.boolean, like)
    return signature, lambda b, *values: b.extract_element(widen(b, *values[:3]), I32(0))


@instruction
def widen_eight(data: Pointer, offset: Integer, half: types.Boolean, like: Pointer) -> Definition:
    widen = _widener(data.dtype, like.dtype, 8)
    signature = Vector(like.dtype, 8)(data, types.intp, types.boolean, like)
    return signature, lambda b, *values: widen(b, *values[:3])


@instruction
def widen_run(
    data: Pointer, offset: Integer, length: Integer, half: types.Boolean, out: Pointer
) -> Definition:
    """Write `length` consecutive elements to `out`."""

    def emit(b: IRBuilder, base: Value, first: Value, count: Value, half: Value, to: Value) -> None:
        def emit_part(at: Value, lanes: int) -> None:
            widen = _widener(data.dtype, out.dtype, lanes)
            emit_store(b, to, at, widen(b, base, b.add(first, at), half))

        with cgutils.for_range_slice(b, I64(0), b.and_(count, I64(-16)), I64(16)) as (at, _):
            emit_part(at, 16)
        for lanes in 8, 4, 2, 1:
            with b.if_then(cgutils.as_bool_bit(b, b.and_(count, I64(lanes)))):
                emit_part(b.and_(count, I64(-2 * lanes)), lanes)

    return types.none(data, types.intp, types.intp, types.boolean, out), emit


def _band_size(dtype: Type) -> int:
    return 16 if AVX512 and dtype.bitwidth == 32 else 8


@instruction
def band_size(out: Pointer) -> Definition:
    """The rows that `transpose_band` takes at once: enough to fill a register."""
    return types.intp(out), lambda *_: I64(_band_size(out.dtype))


@instruction
def transpose_band(
    data: Pointer,
    listed: Pointer,
    stride: Integer,
    d: Integer,
    half: Type,
    out: Pointer,
    step: Integer,
) -> Definition:
    """Write feature f of the row at ``listed[i] * stride`` to ``out[f * step + i]``."""
    widen = _widener(data.dtype, out.dtype, 8)

    def emit(b: IRBuilder, *values: Value) -> None:
        base, listed, stride, d, half, to, step = values

        def emit_block(block: Value, mask: Value | None) -> None:
            origin, rows = b.gep(base, [block]), []
            for i in range(_band_size(out.dtype)):  # cheaper to work out again than to spill
                at = b.mul(b.load(b.gep(listed, [I64(i)])), stride)
                rows.append(widen(b, origin, at, half, mask))
            rows = [emit_joined(b, rows[i::8]) for i in range(8)]  # squares side by side
            for f, column in enumerate(_emit_transpose(b, rows)):
                feature = b.add(block, I64(f))
                with b.if_then(b.icmp_signed("<", feature, d) if mask else cgutils.true_bit):
                    emit_store(b, to, b.mul(feature, step), column)

        whole = b.and_(d, I64(~7))
        with cgutils.for_range_slice(b, I64(0), whole, I64(8)) as (block, _):
            emit_block(block, None)
        with b.if_then(b.icmp_signed("<", whole, d)):
            left = emit_splat(b, b.trunc(b.sub(d, whole), I32), 8)
            emit_block(whole, b.icmp_signed("<", left.type(list(range(8))), left))

    return types.none(data, listed, types.intp, types.intp, types.boolean, out, types.intp), emit


@instruction
def call_at(address: Integer, arguments: types.BaseTuple) -> Definition:
    """Call the `host.jit.callback` at `address`, which returns nothing."""

    def emit(b: IRBuilder, address: Value, packed: Value) -> None:
        values = cgutils.unpack_tuple(b, packed, len(arguments))
        shape = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        b.call(b.inttoptr(address, shape.as_pointer()), values)

    return types.none(types.intp, arguments), emit


# Our own exp and log.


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


class _Elementary:
    """Emits exp and log for one LLVM float type, scalar or vector.

    ``cuda_kernels/elementary.cuh`` makes the same operations in the same order.
    """

    def __init__(self, builder: IRBuilder, kind: ir.Type, width: int) -> None:
        self.builder, self.kind, self.format = builder, kind, _FORMATS[width]
        self.lanes = kind.count if isinstance(kind, ir.VectorType) else 0
        self.integer = (
            ir.VectorType(ir.IntType(width), self.lanes) if self.lanes else ir.IntType(width)
        )

    def real(self, value: float) -> Value:
        return self.kind([value] * self.lanes if self.lanes else value)

    def whole(self, value: int) -> Value:
        return self.integer([value] * self.lanes if self.lanes else value)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return emit_call(self.builder, "fma", [a, b, c])

    def polynomial(self, x: Value, coefficients: list[float]) -> Value:
        total = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, self.real(coefficient))
        return total

    def _exp_parts(self, x: Value) -> tuple[Value, Value]:
        """exp(r) and n, the integer nearest to x / ln 2, such that exp(x) = 2^n · exp(r)."""
        b, form = self.builder, self.format
        rounder = self.real(1.5 * 2.0**form.mantissa)  # adding it leaves n in the low bits
        shifted = self.fma(x, self.real(1.4426950408889634), rounder)
        n = b.fsub(shifted, rounder)
        for part in form.ln2:
            x = self.fma(n, self.real(-part), x)
        series = self.polynomial(x, [1 / math.factorial(i) for i in range(form.exp_degree + 1)])
        return series, b.sub(b.bitcast(shifted, self.integer), b.bitcast(rounder, self.integer))

    def normal_exp(self, x: Value) -> Value:
        b, (series, power) = self.builder, self._exp_parts(x)
        exponent = b.shl(power, self.whole(self.format.mantissa))
        return b.bitcast(b.add(b.bitcast(series, self.integer), exponent), self.kind)

    def exp(self, x: Value) -> Value:
        b, form = self.builder, self.format
        for symbol, limit in ("<", -form.exp_limit), (">", form.exp_limit):
            x = b.select(b.fcmp_ordered(symbol, x, self.real(limit)), self.real(limit), x)
        result, power = self._exp_parts(x)
        half = b.ashr(power, self.whole(1))
        for part in half, b.sub(power, half):  # in two steps, to reach subnormals and infinity
            bits = b.shl(b.add(part, self.whole(form.bias)), self.whole(form.mantissa))
            result = b.fmul(result, b.bitcast(bits, self.kind))
        return result

    def log(self, x: Value) -> Value:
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

    def arc(self, square: Value) -> Value:
        """The angle θ of a squared chord s: halve it twice, then sum θ² = Σ 2 sⁿ / (n² C(2n, n)).

        Every step is monotonic under rounding, so bounds on chords are bounds on arcs.
        """
        b, four = self.builder, self.real(4.0)
        if self.format.mantissa < 52:  # never run, since unit vectors are in float64
            return square
        s = b.select(b.fcmp_ordered("<", square, four), square, four)
        for _ in range(2):
            s = b.fdiv(s, b.fadd(self.real(2.0), emit_call(b, "sqrt", [b.fsub(four, s)])))
        series = self.polynomial(s, [2 / (n * n * math.comb(2 * n, n)) for n in range(1, 19)])
        angle = b.fmul(four, emit_call(b, "sqrt", [b.fmul(s, series)]))
        is_chord = b.fcmp_ordered("<", square, self.real(8.0))  # and not an empty box's infinity
        return b.select(is_chord, angle, square)


def _elementary(name: str) -> Compiled:
    def function(x: Type) -> Definition:
        width = getattr(x, "dtype", x).bitwidth
        return x(x), lambda b, value: getattr(_Elementary(b, value.type, width), name)(value)

    return instruction(function)


#: Each takes a scalar or a vector. `log` is for positive normal numbers, and smaller ones give
#: about the log of the least of those.
exp, log = _elementary("exp"), _elementary("log")
arc = _elementary("arc")
#: `exp` in fewer steps where that is a normal number, and nonsense elsewhere.
normal_exp = _elementary("normal_exp")
