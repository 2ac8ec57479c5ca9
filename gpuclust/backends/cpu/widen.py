"""Loading stored elements of any type as floats, one or many at a time.

Numba has no float16, so such data arrives as uint16 with `half` set. The result has the type that
the pointer `like` points to.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.vector import Vector, emit_joined, emit_load, emit_splat, emit_transpose

_I32 = ir.IntType(32)


def _decode_half(builder: Any, bits: Any) -> Any:
    lanes = bits.type.count
    words, floats = ir.VectorType(_I32, lanes), ir.VectorType(ir.FloatType(), lanes)
    bits = builder.zext(bits, words)

    def masked(mask: int, shift: int) -> Any:
        return builder.shl(builder.and_(bits, words([mask] * lanes)), words([shift] * lanes))

    magnitude = masked(0x7FFF, 13)
    rebiased = builder.fmul(builder.bitcast(magnitude, floats), floats([2.0**112] * lanes))
    special = builder.icmp_unsigned(">=", magnitude, words([0x7C00 << 13] * lanes))  # inf or NaN
    saturated = builder.or_(magnitude, words([0x7F800000] * lanes))
    value = builder.select(special, saturated, builder.bitcast(rebiased, words))
    return builder.bitcast(builder.or_(value, masked(0x8000, 16)), floats)


def _emit_masked_load(builder: Any, address: Any, vector: Any, mask: Any) -> Any:
    arguments = [address, _I32(1), mask, vector(None)]
    shape = ir.FunctionType(vector, [argument.type for argument in arguments])
    name = f"llvm.masked.load.v{vector.count}{vector.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), arguments)


def _emit_widen(
    context: Any, builder: Any, kinds: Any, values: Any, lanes: int, mask: Any = None
) -> Any:
    """`kinds` are the stored and the wanted type; `values` the data, the offset and `half`."""
    stored, wanted = kinds
    data, offset, half = values
    source, target = (ir.VectorType(context.get_value_type(kind), lanes) for kind in kinds)
    if mask is None:
        loaded = emit_load(builder, data, offset, source)
    else:
        address = builder.bitcast(builder.gep(data, [offset]), source.as_pointer())
        loaded = _emit_masked_load(builder, address, source, mask)
    if isinstance(stored, types.Float):
        return (builder.fpext if wanted.bitwidth > stored.bitwidth else builder.fptrunc)(
            loaded, target
        )
    plain = (builder.sitofp if stored.signed else builder.uitofp)(loaded, target)
    if stored != types.uint16:
        return plain
    return builder.select(half, builder.fpext(_decode_half(builder, loaded), target), plain)


@intrinsic
def widen_one(_: Any, data: Any, offset: Any, half: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _emit_widen(context, builder, (data.dtype, like.dtype), values[:3], 1)
        return builder.extract_element(vector, _I32(0))

    return like.dtype(data, types.intp, types.boolean, like), emit


@intrinsic
def widen_eight(_: Any, data: Any, offset: Any, half: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_widen(context, builder, (data.dtype, like.dtype), values[:3], 8)

    return Vector(like.dtype, 8)(data, types.intp, types.boolean, like), emit


@intrinsic
def widen_run(_: Any, data: Any, offset: Any, length: Any, half: Any, out: Any) -> Any:
    """Write `length` consecutive elements to `out`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, first, count, is_half, to = values
        index, kinds = count.type, (data.dtype, out.dtype)

        def emit_part(at: Any, lanes: int) -> None:
            arguments = base, builder.add(first, at), is_half
            part = _emit_widen(context, builder, kinds, arguments, lanes)
            builder.store(part, builder.bitcast(builder.gep(to, [at]), part.type.as_pointer()), 1)

        whole = builder.and_(count, index(-16))
        with cgutils.for_range_slice(builder, index(0), whole, index(16)) as (at, _):
            emit_part(at, 16)
        for lanes in 8, 4, 2, 1:
            with builder.if_then(cgutils.as_bool_bit(builder, builder.and_(count, index(lanes)))):
                emit_part(builder.and_(count, index(-2 * lanes)), lanes)

    return types.none(data, types.intp, types.intp, types.boolean, out), emit


def _band_size(dtype: Any) -> int:
    return 16 if simd.AVX512 and dtype.bitwidth == 32 else 8


@intrinsic
def band_size(_: Any, out: Any) -> Any:
    """The rows that `transpose_band` takes at once: enough to fill a register."""
    return types.intp(out), lambda *_: cgutils.intp_t(_band_size(out.dtype))


@intrinsic
def transpose_band(
    _: Any, data: Any, listed: Any, stride: Any, d: Any, half: Any, out: Any, step: Any
) -> Any:
    """Write feature f of the row at ``listed[i] * stride`` to ``out[f * step + i]``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        base, numbers, row_stride, length, is_half, to, feature_step = values
        index, kinds = length.type, (data.dtype, out.dtype)

        def emit_block(block: Any, mask: Any) -> None:
            origin, rows = builder.gep(base, [block]), []
            for i in range(_band_size(out.dtype)):  # cheaper to work out again than to spill
                at = builder.mul(builder.load(builder.gep(numbers, [index(i)])), row_stride)
                rows.append(_emit_widen(context, builder, kinds, (origin, at, is_half), 8, mask))
            rows = [emit_joined(builder, rows[i::8]) for i in range(8)]  # squares side by side
            for f, column in enumerate(emit_transpose(builder, rows)):
                feature = builder.add(block, index(f))
                wanted = builder.icmp_signed("<", feature, length) if mask else cgutils.true_bit
                with builder.if_then(wanted):
                    address = builder.gep(to, [builder.mul(feature, feature_step)])
                    builder.store(
                        column, builder.bitcast(address, column.type.as_pointer()), align=1
                    )

        whole = builder.and_(length, index(~7))
        with cgutils.for_range_slice(builder, index(0), whole, index(8)) as (block, _):
            emit_block(block, None)
        with builder.if_then(builder.icmp_signed("<", whole, length)):
            left = emit_splat(builder, builder.trunc(builder.sub(length, whole), _I32), 8)
            emit_block(whole, builder.icmp_signed("<", left.type(list(range(8))), left))

    return types.none(data, listed, types.intp, types.intp, types.boolean, out, types.intp), emit
