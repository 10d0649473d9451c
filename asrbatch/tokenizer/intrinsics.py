"""Machine operations that Numba lacks. None checks bounds: callers pad their arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as typed_intrinsic

intrinsic: Any = typed_intrinsic  # Numba's annotations count the typing context as an argument.
_BYTES_64 = ir.VectorType(ir.IntType(8), 64)
_INT_32, _INT_64 = ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


@intrinsic
def load_8_bytes(_: Any, data: Any, index: Any) -> Any:
    """data[index : index + 8] as a little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _INT_64), align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def store_8_bytes(_: Any, data: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _INT_64), 1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.uint64), generate


@intrinsic
def space_bits(_: Any, data: Any, index: Any) -> Any:
    """Bit n tells whether data[index + n] is ASCII white space: 9 to 13, or 28 to 32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_address(context, builder, signature, arguments, _BYTES_64), align=1)
        five = _BYTES_64([5] * 64)
        low, high = (
            builder.icmp_unsigned("<", builder.sub(block, _BYTES_64([first] * 64)), five)
            for first in (9, 28)
        )
        return builder.bitcast(builder.or_(low, high), _INT_64)

    return types.uint64(data, types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring array.flat[index] into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT_32, _INT_32, _INT_32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT_32(0), _INT_32(3), _INT_32(1)])
        return context.get_dummy_value()

    return types.none(array, types.int64), generate
