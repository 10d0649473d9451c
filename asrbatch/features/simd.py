"""Explicit vectors for Numba. LLVM maps them to AVX-512, AVX2, NEON or whatever the CPU has.

Numba functions hold the loops. Their vector steps are `@inlined` functions: plain Python that runs
once, at compile time, on `Value`s, and leaves straight-line code. There are no bounds checks.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _has_avx512() -> bool:
    """Whether the CPU that Numba compiles for has it."""
    settings: Any = config
    if settings.CPU_FEATURES is not None:
        return "+avx512f" in settings.CPU_FEATURES
    try:
        return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot tell on some systems.
        return False


LANES = 16 if _has_avx512() else 8

_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)
_FLOATS = ir.VectorType(_FLOAT, LANES)


class VectorType(types.Type):
    pass


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


VECTOR = VectorType("vector")


def _is_float(kind: Any) -> bool:
    return getattr(kind, "element", kind) == _FLOAT


def _operation(on_floats: str | None, on_integers: str | None, swap: bool = False) -> Any:
    def apply(self: "Value", other: Any) -> "Value":
        pair = self._pair(other)[:: -1 if swap else 1]
        if _is_float(pair[0].type):
            # Only fused multiply-adds may change the rounding, and they do so in every lane alike.
            return self._new(getattr(self.builder, str(on_floats))(*pair, flags=["contract"]))
        return self._new(getattr(self.builder, str(on_integers))(*pair))

    return apply


class Value:
    """A number or a vector in the code being built. Numbers are broadcast to vectors."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    __add__ = __radd__ = _operation("fadd", "add")
    __mul__ = __rmul__ = _operation("fmul", "mul")
    __sub__, __rsub__ = _operation("fsub", "sub"), _operation("fsub", "sub", swap=True)
    __truediv__ = _operation("fdiv", None)
    __and__, __or__ = _operation(None, "and_"), _operation(None, "or_")
    __lshift__, __rshift__ = _operation(None, "shl"), _operation(None, "lshr")

    def __neg__(self) -> "Value":
        return self._new(self.builder.fneg(self.value, flags=["contract"]))

    def at_least(self, other: Any) -> "Value":
        own, floor = self._pair(other)
        above = self.builder.fcmp_ordered(">", own, floor)
        return self._new(self.builder.select(above, own, floor))

    def sqrt(self) -> "Value":
        signature = ir.FunctionType(_FLOATS, [_FLOATS])
        function = self.builder.module.declare_intrinsic(f"llvm.sqrt.v{LANES}f32", fnty=signature)
        return self._new(self.builder.call(function, [self.value]))

    def reinterpret(self) -> "Value":
        """The same bits: a vector of floats as one of 32-bit words, or the other way round."""
        other = ir.VectorType(
            _WORD if _is_float(self.value.type) else _FLOAT, self.value.type.count
        )
        return self._new(self.builder.bitcast(self.value, other))

    def to_floats(self) -> "Value":
        if _is_float(self.value.type):
            return self
        floats = ir.VectorType(_FLOAT, self.value.type.count)
        return self._new(self.builder.sitofp(self.value, floats))

    def shuffle(self, other: "Value", picks: Sequence[int]) -> "Value":
        mask = ir.Constant(ir.VectorType(_WORD, len(picks)), list(picks))
        return self._new(self.builder.shuffle_vector(self.value, other.value, mask))

    def splat(self, lanes: int = LANES) -> "Value":
        empty = ir.Constant(ir.VectorType(self.value.type, 1), ir.Undefined)
        one = self._new(self.builder.insert_element(empty, self.value, _WORD(0)))
        return one.shuffle(one, [0] * lanes)

    def _new(self, value: Any) -> "Value":
        return Value(self.builder, value)

    def _pair(self, other: Any) -> list[Any]:
        if not isinstance(other, Value):
            other = self._new(getattr(self.value.type, "element", self.value.type)(other))
        lanes = max(getattr(side.value.type, "count", 0) for side in (self, other))
        return [
            (side if getattr(side.value.type, "count", 0) == lanes else side.splat(lanes)).value
            for side in (self, other)
        ]


class Pointer:
    """Memory in the code being built. Indices count elements, as in C."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __add__(self, index: Any) -> "Pointer":
        offset = index.value if isinstance(index, Value) else ir.IntType(64)(index)
        return Pointer(self.builder, self.builder.gep(self.value, [offset], inbounds=True))

    def __getitem__(self, index: Any) -> Value:
        return Value(self.builder, self.builder.load((self + index).value))

    def __setitem__(self, index: Any, item: Value) -> None:
        self.builder.store(item.value, (self + index).value)

    def load(self, lanes: int = LANES) -> Value:
        """The next `lanes` elements as a vector, from any alignment."""
        kind = ir.VectorType(self.value.type.pointee, lanes).as_pointer()
        return Value(
            self.builder, self.builder.load(self.builder.bitcast(self.value, kind), align=1)
        )

    def prefetch(self) -> None:
        """Ask the CPU to cache this address. An invalid one is harmless."""
        address = self.builder.bitcast(self.value, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
        function = self.builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        self.builder.call(function, [address, _WORD(0), _WORD(2), _WORD(1)])

    def store(self, vector: Value) -> None:
        target = self.builder.bitcast(self.value, vector.value.type.as_pointer())
        self.builder.store(vector.value, target, align=1)


def _build(function: Callable, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    def wrap(kind: Any, value: Any) -> Any:
        return (Pointer if isinstance(kind, types.CPointer) else Value)(builder, value)

    result = function(*map(wrap, signature.args, values))
    return context.get_dummy_value() if result is None else result.value


def inlined(function: Callable) -> Any:
    """Let Numba code call `function`, which returns a vector or nothing."""
    returns = types.none if function.__annotations__["return"] is None else VECTOR

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return function(*arguments)

    type_callable(call)(lambda context: wraps(function)(lambda *arguments: returns))
    arity = [types.Any] * function.__code__.co_argcount
    lower_builtin(call, *arity)(partial(_build, function))
    return call


def _overload(operation: Callable, left: Any, right: Any) -> None:
    def result(a: Any, b: Any) -> Any:
        return a if isinstance(a, left) and isinstance(b, right) else None

    type_callable(operation)(lambda context: result)
    lower_builtin(operation, left, right)(partial(_build, operation))


_overload(operator.add, types.CPointer, types.Integer)
for _arithmetic in (operator.add, operator.sub, operator.mul, operator.truediv):
    _overload(_arithmetic, VectorType, VectorType)
    _overload(_arithmetic, VectorType, types.Float)


def _pointer_to(element: Any) -> Any:
    def cast(context: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
            return convert(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(address), build

    return intrinsic(cast)


vectors_at, floats_at = _pointer_to(VECTOR), _pointer_to(types.float32)
words_at, shorts_at = _pointer_to(types.int32), _pointer_to(types.int16)


@inlined
def splat(number: Value) -> Value:
    return number.splat()


def transpose_fours(rows: Sequence[Value]) -> list[Value]:
    """Transpose each 4 x 4 square of four vectors: the shuffle that every CPU does cheaply."""

    def mix(a: Value, b: Value, pattern: tuple[int, ...]) -> Value:
        return a.shuffle(b, [square + pick for square in range(0, LANES, 4) for pick in pattern])

    n = LANES
    low = [mix(rows[i], rows[i + 1], (0, n, 1, n + 1)) for i in (0, 2)]
    high = [mix(rows[i], rows[i + 1], (2, n + 2, 3, n + 3)) for i in (0, 2)]
    return [mix(a, b, (i, i + 1, n + i, n + i + 1)) for a, b in (low, high) for i in (0, 2)]


def read_columns(table: Pointer, stride: Value) -> list[Value]:
    """The first four columns of a table of LANES rows, each as a vector."""
    vectors = []
    for first in range(4):
        parts = [(table + stride * row).load(4) for row in range(first, LANES, 4)]
        while len(parts) > 1:
            both = range(2 * parts[0].value.type.count)
            parts = [a.shuffle(b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        vectors += parts
    return transpose_fours(vectors)


@inlined
def write_columns(table: Pointer, stride: Value, columns: Pointer) -> None:
    """The reverse of `read_columns`. Rows are written first to last."""
    vectors = transpose_fours([columns[i] for i in range(4)])
    for row in range(LANES):
        vector, start = vectors[row % 4], row // 4 * 4
        (table + stride * row).store(vector.shuffle(vector, range(start, start + 4)))
