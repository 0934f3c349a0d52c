"""Three machine operations that Numba does not offer, for `kernels`.

Each function returns its signature, and a function that writes its LLVM instructions.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

#: How many 8-bit codes are multiplied at once: one cache line.
LANES = 64

_BYTE_POINTER = ir.PointerType(ir.IntType(8))
_INT32 = ir.IntType(32)


@intrinsic
def as_pointer(typing_context: Any, address: Any) -> Any:
    """Turn an address into a pointer, which `carray` takes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], _BYTE_POINTER)

    return types.voidptr(types.int64), generate


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading an address into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], function_type)
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [builder.inttoptr(arguments[0], _BYTE_POINTER), for_reading, keep_close, is_data])

    return types.void(types.int64), generate


@intrinsic
def integer_dot(typing_context: Any, codes: Any, weights: Any) -> Any:
    """The dot product of `LANES` 8-bit codes and 16-bit weights at two addresses. A plain loop takes twice as long."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = ir.VectorType(_INT32, LANES)
        factors = []
        for address, bits in zip(arguments, (8, 16), strict=True):
            pointer = builder.inttoptr(address, ir.PointerType(ir.VectorType(ir.IntType(bits), LANES)))
            factors.append(builder.sext(builder.load(pointer, align=1), wide))
        name = f"llvm.vector.reduce.add.v{LANES}i32"
        add_up = get_or_insert_function(builder.module, ir.FunctionType(_INT32, [wide]), name)
        return builder.call(add_up, [builder.mul(*factors)])

    return types.int32(types.int64, types.int64), generate
