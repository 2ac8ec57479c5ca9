"""The vector as a Numba type with operators, and the emitters that intrinsics are written with."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def vector_of(dtype: Any, n_bytes: int) -> Vector:
    return Vector(dtype, n_bytes * 8 // dtype.bitwidth)


def emit_splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def emit_load(builder: Any, base: Any, offset: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(base, [offset]), vector.as_pointer()), align=1)


def emit_pieces(builder: Any, vector: Any, size: int) -> list[Any]:
    """Runs of `size` lanes, for instructions that take one register at a time."""
    return [_lanes(builder, vector, vector, at, size) for at in range(0, vector.type.count, size)]


def emit_joined(builder: Any, pieces: list[Any]) -> Any:
    """The inverse of `emit_pieces`."""
    while len(pieces) > 1:
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        pieces = [_lanes(builder, a, b, 0, 2 * a.type.count) for a, b in pairs]
    return pieces[0]


def _lanes(builder: Any, a: Any, b: Any, first: int, count: int) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, count)([*range(first, first + count)]))


def emit_transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Of each square in vectors of n lanes, by swapping ever larger blocks across its diagonal."""
    n = rows[0].type.count
    for size in (1 << bit for bit in range(len(rows).bit_length() - 1)):
        low = [lane + n - size if lane & size else lane for lane in range(n)]
        masks = [ir.VectorType(_I32, n)([lane + more for lane in low]) for more in (0, size)]
        rows = [
            builder.shuffle_vector(rows[i & ~size], rows[i | size], masks[bool(i & size)])
            for i in range(len(rows))
        ]
    return rows


def emit_call(builder: Any, name: str, arguments: list[Any], result: Any = None) -> Any:
    """Call the LLVM intrinsic that is overloaded on the type of the first argument."""
    kind = arguments[0].type
    is_vector = isinstance(kind, ir.VectorType)
    suffix = f"v{kind.count}{kind.element.intrinsic_name}" if is_vector else kind.intrinsic_name
    shape = ir.FunctionType(result or kind, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
    return builder.call(function, arguments)


def common_type(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), types.unliteral(kinds[0]))


def emit_coerced(context: Any, builder: Any, values: Any, kinds: Any) -> list[Any]:
    target = common_type(*kinds)

    def one(value: Any, kind: Any) -> Any:
        if isinstance(kind, Vector):
            return value
        scalar = context.cast(builder, value, kind, getattr(target, "dtype", target))
        return emit_splat(builder, scalar, target.lanes) if isinstance(target, Vector) else scalar

    return [one(value, kind) for value, kind in zip(values, kinds, strict=True)]


def emit_compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    if isinstance(getattr(a.type, "element", a.type), ir.IntType):
        return builder.icmp_signed(symbol, a, b)
    return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)


# Operators.


def _register(function: Callable[..., Any], on_floats: str, on_integers: str = "") -> None:
    comparison = not on_integers

    @type_callable(function)
    def _type(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector = common_type(a, b)
            if not isinstance(vector, Vector) or (isinstance(b, Vector) and b != vector):
                return None
            return Vector(types.boolean, vector.lanes) if comparison else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = emit_coerced(context, builder, values, signature.args)
        if comparison:
            return emit_compare(builder, on_floats, a, b)
        floating = isinstance(signature.return_type.dtype, types.Float)
        return getattr(builder, on_floats if floating else on_integers)(a, b)

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


_register(operator.add, "fadd", "add")
_register(operator.sub, "fsub", "sub")
_register(operator.mul, "fmul", "mul")
_register(operator.truediv, "fdiv", "sdiv")
_register(operator.and_, "", "and_")
_register(operator.or_, "", "or_")
_register(operator.xor, "", "xor")
_register(operator.lt, "<")
_register(operator.le, "<=")
_register(operator.gt, ">")
_register(operator.ge, ">=")
_register(operator.eq, "==")
_register(operator.ne, "!=")
