"""What Numba kernels can do with explicit SIMD vectors.

A vector's size is fixed in bytes, and LLVM splits it over the host's registers. Every operation is
lane-wise IEEE arithmetic, so results do not depend on the vector width. Operators and the
lane-wise functions accept scalars too, and cast them to the type of the first vector.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from gpuclust.backends.cpu.vector import (
    Vector,
    common_type,
    emit_call,
    emit_coerced,
    emit_compare,
    emit_load,
    emit_pieces,
    emit_splat,
    vector_of,
)

FEATURES = (config.CPU_FEATURES if config.CPU_NAME else None) or get_host_cpu_features()
AVX512 = "+avx512f" in FEATURES.split(",")

LINE = 64  #: bytes in a short vector: one cache line, on every host
WIDE = 256 if AVX512 else 64  #: bytes in a long one: as many as leave room for four running sums

_I32, _I64 = ir.IntType(32), ir.IntType(64)


# Memory. Pointers skip the bounds, sign and reference-count work that arrays bring.


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The address of an array's first element. The caller must keep the array alive."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def advance(_: Any, base: Any, offset: Any) -> Any:
    """A pointer `offset` elements further on."""
    return base(base, types.intp), lambda c, builder, s, values: builder.gep(values[0], values[1:])


def loader(n_bytes: int = 0, lanes: int = 0) -> Any:
    @intrinsic
    def load(_: Any, base: Any, offset: Any) -> Any:
        vector = Vector(base.dtype, lanes) if lanes else vector_of(base.dtype, n_bytes)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit_load(builder, values[0], values[1], context.get_value_type(vector))

        return vector(base, types.intp), emit

    return load


load_line, load_wide, load_sixteen = loader(LINE), loader(WIDE), loader(lanes=16)


@intrinsic
def load_like(_: Any, base: Any, offset: Any, like: Any) -> Any:
    """As many elements as `like` has lanes."""
    vector = Vector(base.dtype, like.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_load(builder, values[0], values[1], context.get_value_type(vector))

    return vector(base, types.intp, like), emit


@intrinsic
def store(_: Any, base: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())
        builder.store(values[2], address, align=1)

    return (types.none(base, types.intp, vector), emit) if base.dtype == vector.dtype else None


@intrinsic
def gather(_: Any, base: Any, indices: Any) -> Any:
    """``base[indices]``, by plain loads, which beat the gather instruction on most hosts."""
    vector = Vector(base.dtype, indices.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(_I32, range(indices.lanes)):
            element = builder.load(
                builder.gep(values[0], [builder.extract_element(values[1], lane)])
            )
            result = builder.insert_element(result, element, lane)
        return result

    return vector(base, indices), emit


@intrinsic
def prefetch(_: Any, base: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.none(base, types.intp), emit


def lane_counter(n_bytes: int) -> Any:
    @intrinsic
    def count(_: Any, base: Any) -> Any:
        return types.intp(base), lambda *_: _I64(vector_of(base.dtype, n_bytes).lanes)

    return count


#: The lanes in a vector of a pointer's or an array's elements, as a compile-time constant.
line_lanes, wide_lanes = lane_counter(LINE), lane_counter(WIDE)


@intrinsic
def lanes_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda *_: _I64(vector.lanes)


# Making and converting.


@intrinsic
def fill(_: Any, like: Any, value: Any) -> Any:
    """`value` in the type of `like`, which is a vector or a scalar."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_coerced(context, builder, values, signature.args)[1]

    return like(like, types.unliteral(value)), emit


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, 2, … as int32."""
    numbers = ir.VectorType(_I32, like.lanes)(list(range(like.lanes)))
    return Vector(types.int32, like.lanes)(like), lambda *_: numbers


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Each lane as a type such as ``np.float64``, or as a pointer's elements. Floats truncate."""
    source, target = vector.dtype, dtype.dtype
    wider = target.bitwidth > source.bitwidth
    name = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[isinstance(source, types.Float), isinstance(target, types.Float)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, name)(values[0], context.get_value_type(signature.return_type))

    return Vector(target, vector.lanes)(vector, dtype), emit


@intrinsic
def as_bits(_: Any, value: Any) -> Any:
    """The signed integers that have the same bits as a float or a vector of floats."""
    integer = types.Integer.from_bitwidth(getattr(value, "dtype", value).bitwidth)
    result = Vector(integer, value.lanes) if isinstance(value, Vector) else integer

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(value), emit


@intrinsic
def from_bits(_: Any, value: Any) -> Any:
    """The inverse of `as_bits`."""
    real = types.float32 if getattr(value, "dtype", value).bitwidth == 32 else types.float64
    result = Vector(real, value.lanes) if isinstance(value, Vector) else real

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(value), emit


# Lane-wise functions.


def _unary(name: str) -> Any:
    @intrinsic
    def function(_: Any, value: Any) -> Any:
        return value(value), lambda c, builder, s, values: emit_call(builder, name, list(values))

    return function


sqrt, absolute, rint = _unary("sqrt"), _unary("fabs"), _unary("rint")


def _chooser(symbol: str) -> Any:
    @intrinsic
    def function(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            x, y = emit_coerced(context, builder, values, signature.args)
            return builder.select(emit_compare(builder, symbol, x, y), x, y)

        return common_type(a, b)(a, b), emit

    return function


#: The second argument wins if either is NaN.
minimum, maximum = _chooser("<"), _chooser(">")


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, rounded once."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_call(builder, "fma", emit_coerced(context, builder, values, signature.args))

    return common_type(a, b, c)(a, b, c), emit


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *emit_coerced(context, builder, values[1:], signature.args[1:])
        )

    return common_type(a, b)(mask, a, b), emit


# Across lanes.


@intrinsic
def mask_bits(_: Any, mask: Any) -> Any:
    """A comparison's lanes as the low bits of an int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), _I64)

    return types.int64(mask), emit


@intrinsic
def first_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit. ``bits &= bits - 1`` clears it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def bit_length(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(_I64(64), builder.ctlz(values[0], cgutils.false_bit))

    return types.int64(types.int64), emit


def _extreme(name: str) -> Any:
    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            integer = ir.IntType(vector.dtype.bitwidth)
            bits = builder.bitcast(values[0], ir.VectorType(integer, vector.lanes))
            found = emit_call(builder, f"vector.reduce.{name}", [bits], integer)
            return builder.bitcast(found, values[0].type.element)

        return vector.dtype(vector), emit

    return function


#: The extreme lane of integers, or of floats that are not negative: those order as their bits do.
lowest, highest = _extreme("smin"), _extreme("smax")


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """Adds the upper half of the lanes to the lower half, until one is left."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        add = builder.fadd if isinstance(vector.dtype, types.Float) else builder.add
        total = values[0]
        while total.type.count > 1:
            total = add(*emit_pieces(builder, total, total.type.count // 2))
        return builder.extract_element(total, _I32(0))

    return vector.dtype(vector), emit


@intrinsic
def append_lanes(_: Any, out: Any, bits: Any, first: Any, like: Any) -> Any:
    """Write ``first + lane`` for each set bit to an int64 pointer, and return how many.

    There is no branch to mispredict. Up to ``like.lanes`` entries may be overwritten.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask, base = values[:3]
        table = cgutils.global_constant(
            builder, builder.module.get_unique_name("bits"), _set_bits()
        )
        for at in range(0, like.lanes, 8):  # the table lists the set bits of each byte
            byte = builder.and_(builder.lshr(mask, _I64(at)), _I64(255))
            lanes = builder.load(builder.gep(table, [_I64(0), byte]))
            start = emit_splat(builder, builder.add(base, _I64(at)), 8)
            rows = builder.add(builder.zext(lanes, start.type), start)
            builder.store(rows, builder.bitcast(address, rows.type.as_pointer()), align=1)
            address = builder.gep(address, [builder.ctpop(byte)])
        return builder.ctpop(mask)

    return types.int64(out, types.int64, types.int64, like), emit


def _set_bits() -> Any:
    entry = ir.VectorType(ir.IntType(8), 8)
    lists = ([bit for bit in range(8) if byte >> bit & 1] for byte in range(256))
    return ir.ArrayType(entry, 256)([entry((bits + [0] * 8)[:8]) for bits in lists])
