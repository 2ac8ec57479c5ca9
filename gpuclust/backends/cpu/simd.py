"""Explicit SIMD vectors and bare pointers for Numba kernels.

A vector's size is fixed in bytes, and LLVM splits it over the host's registers. Every operation is
lane-wise IEEE arithmetic, so results do not depend on the vector width. Operators and the
lane-wise functions accept scalars too, and cast them to the type of the first vector.

An `instruction` runs while a kernel is compiled: it gets the types of the kernel's arguments, and
returns a signature and a function that emits LLVM code. Only this module, `microkernels` and
`host.jit` touch Numba's internals.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target
from numba.core.types import Integer, Type
from numba.core.typing import Signature
from numba.cpython.unsafe.tuple import tuple_setitem as tuple_setitem
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpuclust.host.jit import Compiled

#: What Numba compiles for, which its environment variables may set below what the host can do.
CPU_NAME = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
AVX512 = "+avx512f" in FEATURES.split(",")

LINE = 64  #: bytes in a short vector: one cache line, on every host
WIDE = 256 if AVX512 else 64  #: bytes in a long one: as many as leave room for four running sums

I32, I64 = ir.IntType(32), ir.IntType(64)

#: Skips the bounds, sign and reference-count work that an array brings. See `pointer`.
Pointer: TypeAlias = types.CPointer
Definition: TypeAlias = tuple[Signature, Callable[..., Value | None]]


class Vector(Type):
    """Numba's type for `lanes` numbers in registers."""

    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    if TYPE_CHECKING:  # kernels get these operators from Numba

        def __add__(self, other: "Vector | float") -> "Vector": ...
        def __sub__(self, other: "Vector | float") -> "Vector": ...


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(llvm_type(vector.dtype), vector.lanes))


def vector_of(dtype: Type, n_bytes: int = 0, lanes: int = 0) -> Vector:
    return Vector(dtype, lanes or n_bytes * 8 // dtype.bitwidth)


def llvm_type(kind: Type) -> ir.Type:
    return cpu_target.target_context.get_value_type(kind)


def instruction(define: Callable[..., Definition]) -> Compiled:
    """Make `define` callable from kernels. Its emitter takes the builder and the arguments."""

    @functools.wraps(define)
    def typer(_: object, *kinds: Type) -> Definition:
        signature, emit = define(*kinds)
        return signature, lambda context, builder, _, values: emit(builder, *values)

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    own = inspect.signature(define).parameters.values()
    vars(typer)["__signature__"] = inspect.Signature([context, *own])
    return intrinsic(typer)


# Emitters, which instructions are written with.


def emit_splat(b: IRBuilder, value: Value, lanes: int) -> Value:
    first = b.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return b.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def emit_load(b: IRBuilder, base: Value, offset: Value, vector: ir.Type) -> Value:
    return b.load(b.bitcast(b.gep(base, [offset]), vector.as_pointer()), align=1)


def emit_store(b: IRBuilder, base: Value, offset: Value, vector: Value) -> None:
    b.store(vector, b.bitcast(b.gep(base, [offset]), vector.type.as_pointer()), align=1)


def emit_vector(b: IRBuilder, scalars: Sequence[Value]) -> Value:
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = b.insert_element(vector, scalar, I32(lane))
    return vector


def emit_scalars(b: IRBuilder, vector: Value) -> list[Value]:
    return [b.extract_element(vector, I32(lane)) for lane in range(vector.type.count)]


def emit_pieces(b: IRBuilder, vector: Value, size: int) -> list[Value]:
    """Runs of `size` lanes, for instructions that take one register at a time."""
    return [_lanes(b, vector, vector, at, size) for at in range(0, vector.type.count, size)]


def emit_joined(b: IRBuilder, pieces: list[Value]) -> Value:
    """The inverse of `emit_pieces`."""
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_lanes(b, x, y, 0, 2 * x.type.count) for x, y in pairs]
    return pieces[0]


def _lanes(b: IRBuilder, x: Value, y: Value, first: int, count: int) -> Value:
    return b.shuffle_vector(x, y, ir.VectorType(I32, count)([*range(first, first + count)]))


def emit_named(b: IRBuilder, name: str, arguments: Sequence[Value], result: ir.Type) -> Value:
    """Call the LLVM intrinsic of this full name."""
    shape = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(cgutils.get_or_insert_function(b.module, shape, name), arguments)


def emit_call(
    b: IRBuilder, name: str, arguments: Sequence[Value], result: ir.Type | None = None
) -> Value:
    """Call the LLVM intrinsic that is overloaded on the type of the first argument."""
    kind = arguments[0].type
    is_vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name
    return emit_named(b, f"llvm.{name}.{suffix}", arguments, result or kind)


def _common_type(*kinds: Type) -> Type:
    return next((kind for kind in kinds if isinstance(kind, Vector)), types.unliteral(kinds[0]))


def _emit_coerced(b: IRBuilder, values: Sequence[Value], kinds: Sequence[Type]) -> list[Value]:
    target = _common_type(*kinds)

    def one(value: Value, kind: Type) -> Value:
        if isinstance(kind, Vector):
            return value
        scalar = cpu_target.target_context.cast(b, value, kind, getattr(target, "dtype", target))
        return emit_splat(b, scalar, target.lanes) if isinstance(target, Vector) else scalar

    return [one(value, kind) for value, kind in zip(values, kinds, strict=True)]


def _emit_compare(b: IRBuilder, symbol: str, x: Value, y: Value) -> Value:
    if isinstance(getattr(x.type, "element", x.type), ir.IntType):
        return b.icmp_signed(symbol, x, y)
    return (b.fcmp_unordered if symbol == "!=" else b.fcmp_ordered)(symbol, x, y)


def _emit_choice(b: IRBuilder, symbol: str, x: Value, y: Value) -> Value:
    return b.select(_emit_compare(b, symbol, x, y), x, y)


# Operators.


def _register(function: Callable[..., object], on_floats: str, on_integers: str = "") -> None:
    comparison = not on_integers

    def typer(x: Type, y: Type) -> Vector | None:
        vector = _common_type(x, y)
        if not isinstance(vector, Vector) or (isinstance(y, Vector) and y != vector):
            return None
        return Vector(types.boolean, vector.lanes) if comparison else vector

    def lower(_: object, b: IRBuilder, signature: Signature, values: Sequence[Value]) -> Value:
        x, y = _emit_coerced(b, values, signature.args)
        if comparison:
            return _emit_compare(b, on_floats, x, y)
        floating = isinstance(signature.return_type.dtype, types.Float)
        return getattr(b, on_floats if floating else on_integers)(x, y)

    type_callable(function)(lambda context: typer)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


_register(operator.add, "fadd", "add")
_register(operator.sub, "fsub", "sub")
_register(operator.mul, "fmul", "mul")
_register(operator.truediv, "fdiv", "sdiv")
_register(operator.and_, "", "and_")
_register(operator.or_, "", "or_")
_register(operator.xor, "", "xor")
_register(operator.lshift, "", "shl")
_register(operator.rshift, "", "ashr")
_register(operator.lt, "<")
_register(operator.le, "<=")
_register(operator.gt, ">")
_register(operator.ge, ">=")
_register(operator.eq, "==")
_register(operator.ne, "!=")


# Memory.


@instruction
def pointer(array: types.Array) -> Definition:
    """The address of an array's first element. The caller must keep the array alive."""
    context = cpu_target.target_context
    return Pointer(array.dtype)(array), lambda b, x: context.make_array(array)(context, b, x).data


@instruction
def pointer_like(base: Pointer, like: Type) -> Definition:
    """The same address, as a pointer to a type such as ``np.int32`` or to another's elements."""
    result = Pointer(like.dtype)
    return result(base, like), lambda b, address, _: b.bitcast(address, llvm_type(result))


@instruction
def pointer_at(address: Integer, like: Type) -> Definition:
    """The same for an address that is held as an integer."""
    result = Pointer(like.dtype)
    return result(types.intp, like), lambda b, address, _: b.inttoptr(address, llvm_type(result))


@instruction
def advance(base: Pointer, offset: Integer) -> Definition:
    """A pointer `offset` elements further on."""
    return base(base, types.intp), lambda b, base, offset: b.gep(base, [offset])


def loader(n_bytes: int = 0, lanes: int = 0) -> Compiled:
    """An instruction that loads a vector of this size from ``base[offset:]``."""

    def load(base: Pointer, offset: Integer) -> Definition:
        vector = vector_of(base.dtype, n_bytes, lanes)
        return vector(base, types.intp), lambda b, x, at: emit_load(b, x, at, llvm_type(vector))

    return instruction(load)


load_line, load_wide, load_sixteen = loader(LINE), loader(WIDE), loader(lanes=16)


@instruction
def load_like(base: Pointer, offset: Integer, like: Vector) -> Definition:
    """As many elements as `like` has lanes."""
    vector = Vector(base.dtype, like.lanes)
    kind = llvm_type(vector)
    return vector(base, types.intp, like), lambda b, base, at, _: emit_load(b, base, at, kind)


@instruction
def store(base: Pointer, offset: Integer, vector: Vector) -> Definition:
    if base.dtype != vector.dtype:
        raise TypeError(f"cannot store {vector} at {base}")
    return types.none(base, types.intp, vector), emit_store


@instruction
def gather(base: Pointer, indices: Vector) -> Definition:
    """``base[indices]``, by plain loads, which beat the gather instruction on most hosts."""

    def emit(b: IRBuilder, base: Value, indices: Value) -> Value:
        return emit_vector(b, [b.load(b.gep(base, [i])) for i in emit_scalars(b, indices)])

    return Vector(base.dtype, indices.lanes)(base, indices), emit


@instruction
def prefetch(base: Pointer, offset: Integer) -> Definition:
    def emit(b: IRBuilder, base: Value, offset: Value) -> None:
        address = b.bitcast(b.gep(base, [offset]), cgutils.voidptr_t)
        emit_named(b, "llvm.prefetch.p0", [address, I32(0), I32(3), I32(1)], ir.VoidType())

    return types.none(base, types.intp), emit


@instruction
def exchange(address: Pointer, value: Integer) -> Definition:
    """Atomically write an int64, and return the one that it replaces."""
    return types.int64(address, types.int64), lambda b, *x: b.atomic_rmw("xchg", *x, "acq_rel")


@instruction
def fetch_add(address: Pointer, value: Integer) -> Definition:
    """Atomically add to an int64, and return what it was before."""
    return types.int64(address, types.int64), lambda b, *x: b.atomic_rmw("add", *x, "acq_rel")


@instruction
def replace_if(address: Pointer, expected: Integer, value: Integer) -> Definition:
    """Atomically write an integer if the address holds `expected`, and return whether it did."""
    signature = types.boolean(address, address.dtype, address.dtype)
    return signature, lambda b, *x: b.extract_value(b.cmpxchg(*x, "acq_rel", "acquire"), 1)


def lane_counter(n_bytes: int) -> Compiled:
    """An instruction for the lanes that a pointer's or an array's elements make in `n_bytes`."""
    return instruction(lambda x: (types.intp(x), lambda *_: I64(vector_of(x.dtype, n_bytes).lanes)))


line_lanes, wide_lanes = lane_counter(LINE), lane_counter(WIDE)


@instruction
def lanes_of(vector: Vector) -> Definition:
    return types.intp(vector), lambda *_: I64(vector.lanes)


# Making and converting.


def float64_zeros(lanes: int) -> Compiled:
    """An instruction without arguments that makes such a vector."""
    vector = Vector(types.float64, lanes)
    return instruction(lambda: (vector(), lambda b: llvm_type(vector)(None)))


@instruction
def fill(like: Type, value: Type) -> Definition:
    """`value` in the type of `like`, which is a vector or a scalar."""
    return like(like, value), lambda b, *values: _emit_coerced(b, values, (like, value))[1]


@instruction
def least_normal(like: Type) -> Definition:
    """The least positive normal number in the precision of a vector or a scalar."""
    scalar = getattr(like, "dtype", like)
    return scalar(like), lambda *_: llvm_type(scalar)(
        2.0 ** (-126 if scalar.bitwidth == 32 else -1022)
    )


@instruction
def lane_numbers(like: Vector) -> Definition:
    """0, 1, 2, … as int32."""
    numbers = ir.VectorType(I32, like.lanes)(list(range(like.lanes)))
    return Vector(types.int32, like.lanes)(like), lambda *_: numbers


@instruction
def to_vector(scalars: types.UniTuple) -> Definition:
    result = Vector(scalars.dtype, scalars.count)
    return result(scalars), lambda b, x: emit_vector(b, cgutils.unpack_tuple(b, x))


@instruction
def to_tuple(vector: Vector) -> Definition:
    result = types.UniTuple(vector.dtype, vector.lanes)
    return result(vector), lambda b, x: cgutils.pack_array(b, emit_scalars(b, x))


@instruction
def convert(vector: Vector, dtype: Type) -> Definition:
    """Each lane as a type such as ``np.float64``, or as a pointer's elements. Floats truncate."""
    source, result = vector.dtype, Vector(dtype.dtype, vector.lanes)
    wider = result.dtype.bitwidth > source.bitwidth
    name = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[isinstance(source, types.Float), isinstance(result.dtype, types.Float)]
    return result(vector, dtype), lambda b, x, _: getattr(b, name)(x, llvm_type(result))


def _recast(family: str) -> Compiled:
    def recast(value: Type) -> Definition:
        scalar = getattr(types, f"{family}{getattr(value, 'dtype', value).bitwidth}")
        result = Vector(scalar, value.lanes) if isinstance(value, Vector) else scalar
        return result(value), lambda b, x: b.bitcast(x, llvm_type(result))

    return instruction(recast)


#: The signed integers that have the same bits as a float or a vector of floats, and back.
as_bits, from_bits = _recast("int"), _recast("float")


# Lane-wise functions.


def _unary(name: str) -> Compiled:
    return instruction(lambda value: (value(value), lambda b, x: emit_call(b, name, [x])))


sqrt, absolute, rint = _unary("sqrt"), _unary("fabs"), _unary("rint")


def _chooser(symbol: str) -> Compiled:
    def choose(x: Type, y: Type) -> Definition:
        signature = _common_type(x, y)(x, y)
        return signature, lambda b, *both: _emit_choice(b, symbol, *_emit_coerced(b, both, (x, y)))

    return instruction(choose)


#: The second argument wins if either is NaN.
minimum, maximum = _chooser("<"), _chooser(">")


@instruction
def fma(x: Type, y: Type, z: Type) -> Definition:
    """``x * y + z``, rounded once."""
    signature = _common_type(x, y, z)(x, y, z)
    return signature, lambda b, *terms: emit_call(b, "fma", _emit_coerced(b, terms, (x, y, z)))


@instruction
def where(mask: Type, x: Type, y: Type) -> Definition:
    signature = _common_type(x, y)(mask, x, y)
    return signature, lambda b, mask, *both: b.select(mask, *_emit_coerced(b, both, (x, y)))


# Across lanes.


@instruction
def shifted_in(before: Vector, vector: Vector) -> Definition:
    """The last lane of `before`, then all lanes of `vector` but its last."""
    lanes = ir.VectorType(I32, vector.lanes)([*range(vector.lanes - 1, 2 * vector.lanes - 1)])
    return vector(vector, vector), lambda b, x, y: b.shuffle_vector(x, y, lanes)


@instruction
def mask_bits(mask: Vector) -> Definition:
    """A comparison's lanes as the low bits of an int64."""
    return types.int64(mask), lambda b, x: b.zext(b.bitcast(x, ir.IntType(mask.lanes)), I64)


@instruction
def first_bit(bits: Integer) -> Definition:
    """The position of the lowest set bit. ``bits &= bits - 1`` clears it."""
    return types.int64(types.int64), lambda b, x: b.cttz(x, cgutils.false_bit)


@instruction
def bit_count(bits: Integer) -> Definition:
    return types.int64(types.int64), lambda b, x: b.ctpop(x)


@instruction
def bit_length(bits: Type) -> Definition:
    """Of an int64, or of each lane of them."""
    kind = bits if isinstance(bits, Vector) else types.int64

    def emit(b: IRBuilder, x: Value) -> Value:
        return b.sub(x.type(64), emit_call(b, "ctlz", [x, cgutils.false_bit]))

    return kind(kind), emit


def _extreme(name: str) -> Compiled:
    def extreme(vector: Vector) -> Definition:
        def emit(b: IRBuilder, x: Value) -> Value:
            integer = ir.IntType(vector.dtype.bitwidth)
            bits = b.bitcast(x, ir.VectorType(integer, vector.lanes))
            return b.bitcast(emit_call(b, f"vector.reduce.{name}", [bits], integer), x.type.element)

        return vector.dtype(vector), emit

    return instruction(extreme)


#: The extreme lane of integers, or of floats that are not negative: those order as their bits do.
lowest, highest = _extreme("smin"), _extreme("smax")


def _folder(combine: Callable[[IRBuilder, Value, Value], Value]) -> Compiled:
    """An instruction that combines the lower half of the lanes with the upper until one is left."""

    def emit(b: IRBuilder, x: Value) -> Value:
        while x.type.count > 1:
            x = combine(b, *emit_pieces(b, x, x.type.count // 2))
        return b.extract_element(x, I32(0))

    return instruction(lambda vector: (vector.dtype(vector), emit))


lane_sum = _folder(lambda b, x, y: (b.add if type(x.type.element) is ir.IntType else b.fadd)(x, y))
least = _folder(lambda b, x, y: _emit_choice(b, "<", x, y))  #: a lane of either sign


@instruction
def append_lanes(out: Pointer, bits: Integer, first: Integer, like: Vector) -> Definition:
    """Write ``first + lane`` for each set bit to an int64 pointer, and return how many.

    There is no branch to mispredict. Up to ``like.lanes`` entries may be overwritten.
    """
    entry = ir.VectorType(ir.IntType(8), 8)
    set_bits = ([bit for bit in range(8) if byte >> bit & 1] for byte in range(256))
    lists = ir.ArrayType(entry, 256)([entry((lanes + [0] * 8)[:8]) for lanes in set_bits])

    def emit(b: IRBuilder, out: Value, bits: Value, first: Value, _: Value) -> Value:
        table = cgutils.global_constant(b, b.module.get_unique_name("bits"), lists)
        for at in range(0, like.lanes, 8):
            byte = b.and_(b.lshr(bits, I64(at)), I64(255))
            lanes = b.load(b.gep(table, [I64(0), byte]))
            start = emit_splat(b, b.add(first, I64(at)), 8)
            emit_store(b, out, I64(0), b.add(b.zext(lanes, start.type), start))
            out = b.gep(out, [b.ctpop(byte)])
        return b.ctpop(bits)

    return types.int64(out, types.int64, types.int64, like), emit
