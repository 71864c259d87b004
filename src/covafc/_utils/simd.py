"""Explicit SIMD vectors for Numba kernels.

A `SimdVector` holds 16 or 32 consecutive floats, and `+ - * /` apply to all lanes. LLVM maps it to the registers of the
host processor. LLVM's loop vectorizer cannot replace this module: the inner loops of the kernels are short or keep
several accumulators, and it leaves those scalar.

`load` and `store` do not check bounds. Callers pad the last axis, which must be contiguous.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager, PrimitiveModel
from numba.core.typing import Signature
from numba.cpython.unsafe import numbers

from covafc._utils.typing import FloatArray

SIMD_WIDTH = 16
DOUBLE_SIMD_WIDTH = 2 * SIMD_WIDTH
CACHE_LINE_BYTES = 64

type Vector = Any  # A `SimdVector` value. Numba, not mypy, checks its operators.
type _TypedCode = tuple[Signature, Callable[..., ir.Value]]  # What the definition of an intrinsic returns.


def pad_to_simd_width(length: int) -> int:
    """Round `length` up to a multiple of `SIMD_WIDTH`."""
    return -(-length // SIMD_WIDTH) * SIMD_WIDTH


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> FloatArray:
    """Return zeros that start on a cache line. A vector that spans two lines loads at half the speed."""
    size = math.prod(shape)
    buffer: FloatArray = np.zeros(size + SIMD_WIDTH, dtype)
    offset = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + size].reshape(shape)


class SimdVector(types.Type):
    """The Numba type of a vector of `width` floats."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"SimdVector({dtype}, {width})")


@extending.register_model(SimdVector)
class _SimdVectorModel(PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: SimdVector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.width))


def _define_intrinsic(definition: Callable[..., _TypedCode]) -> Callable[..., Vector]:
    return extending.intrinsic(definition)


def _cast_to_vector(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: types.Type, target: SimdVector
) -> ir.Value:
    """Broadcast a scalar to all lanes, or change the precision of a vector."""
    llvm_type = context.get_value_type(target)
    if source == target:
        return value
    if isinstance(source, SimdVector):
        return (builder.fpext if source.dtype.bitwidth < target.dtype.bitwidth else builder.fptrunc)(value, llvm_type)
    scalar = context.cast(builder, value, source, target.dtype)
    first_lane = builder.insert_element(llvm_type(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), target.width)(None))


def _build_elementwise(
    argument_types: Sequence[types.Type], emit: Callable[..., ir.Value], return_type: types.Type | None = None
) -> _TypedCode:
    """Build an operation whose arguments are all cast to the type of the first vector among them."""
    vector_type = next(argument for argument in argument_types if isinstance(argument, SimdVector))

    def codegen(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_cast_to_vector(context, builder, arg, source, vector_type) for arg, source in pairs))

    return (return_type or vector_type)(*argument_types), codegen


def _call_llvm_intrinsic(builder: ir.IRBuilder, name: str, return_type: ir.Type, *args: ir.Value) -> ir.Value:
    vector_type = args[-1].type
    full_name = f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
    function_type = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), args)


def _define_operator(operators: Sequence[Callable[..., object]], instruction: str) -> None:
    def infer_type(a, b):  # type: ignore[no-untyped-def]  # Numba compares this signature with the operator's.
        return next((operand for operand in (a, b) if isinstance(operand, SimdVector)), None)

    def codegen(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> ir.Value:
        _, generate = _build_elementwise(signature.args, lambda builder, a, b: getattr(builder, instruction)(a, b))
        return generate(context, builder, signature, args)

    for function in operators:
        extending.type_callable(function)(lambda context: infer_type)
        for operand_types in ((SimdVector, SimdVector), (SimdVector, types.Number), (types.Number, SimdVector)):
            extending.lower_builtin(function, *operand_types)(codegen)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv,), "fdiv")


def _get_element_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value], pointer_type: ir.Type
) -> ir.Value:
    """Return the address of `array[index]`, where `array` and `index` are the first two arguments."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        axes = list(zip(cgutils.unpack_tuple(builder, args[1]), signature.args[1], strict=True))
    else:
        axes = [(args[1], index_type)]
    index = [context.cast(builder, value, source, types.intp) for value, source in axes]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, index), pointer_type)


def _define_load(width: int) -> Callable[..., Vector]:
    def load(_: object, array: types.Array, index: types.Type) -> _TypedCode:
        """Read consecutive elements of `array`, starting at `index`."""
        vector_type = SimdVector(array.dtype, width)

        def codegen(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
        ) -> ir.Value:
            pointer_type = context.get_value_type(vector_type).as_pointer()
            return builder.load(_get_element_pointer(context, builder, signature, args, pointer_type), align=1)

        return vector_type(array, index), codegen

    return _define_intrinsic(load)


def _define_broadcast(width: int) -> Callable[..., Vector]:
    def broadcast(_: object, array: types.Array, value: types.Type) -> _TypedCode:
        """Return `value` in all lanes, with the dtype of `array`."""
        vector_type = SimdVector(array.dtype, width)

        def codegen(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
        ) -> ir.Value:
            return _cast_to_vector(context, builder, args[1], value, vector_type)

        return vector_type(array, value), codegen

    return _define_intrinsic(broadcast)


load = _define_load(SIMD_WIDTH)
load_double = _define_load(DOUBLE_SIMD_WIDTH)
broadcast = _define_broadcast(SIMD_WIDTH)
broadcast_double = _define_broadcast(DOUBLE_SIMD_WIDTH)
count_trailing_zeros: Callable[..., int] = numbers.trailing_zeros


@_define_intrinsic
def store(_: object, array: types.Array, index: types.Type, vector: SimdVector) -> _TypedCode:
    """Write `vector` to consecutive elements of `array`, starting at `index`."""
    vector_type = SimdVector(array.dtype, vector.width)

    def codegen(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> None:
        value = _cast_to_vector(context, builder, args[2], vector, vector_type)
        builder.store(value, _get_element_pointer(context, builder, signature, args, value.type.as_pointer()), align=1)

    return types.void(array, index, vector), codegen


@_define_intrinsic
def prefetch_element(_: object, array: types.Array, index: types.Type) -> _TypedCode:
    """Start loading `array[index]` into the CPU cache."""

    def codegen(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]) -> None:
        address = _get_element_pointer(context, builder, signature, args, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # Read access, high locality, data cache.

    return types.void(array, index), codegen


@_define_intrinsic
def select_less(_: object, a: types.Type, b: types.Type, if_true: types.Type, if_false: types.Type) -> _TypedCode:
    """Return `if_true` in the lanes where `a < b`, and `if_false` elsewhere, including where either is NaN."""
    return _build_elementwise(
        (a, b, if_true, if_false), lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered("<", a, b), x, y)
    )


@_define_intrinsic
def minimum(_: object, a: types.Type, b: types.Type) -> _TypedCode:
    """Return the lane-wise minimum, or `b` where either is NaN."""
    return _build_elementwise((a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@_define_intrinsic
def maximum(_: object, a: types.Type, b: types.Type) -> _TypedCode:
    """Return the lane-wise maximum, or `b` where either is NaN."""
    return _build_elementwise((a, b), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@_define_intrinsic
def abs(_: object, vector: SimdVector) -> _TypedCode:
    """Return the lane-wise absolute value."""
    return _build_elementwise((vector,), lambda builder, x: _call_llvm_intrinsic(builder, "fabs", x.type, x))


@_define_intrinsic
def sqrt(_: object, vector: SimdVector) -> _TypedCode:
    """Return the lane-wise square root."""
    return _build_elementwise((vector,), lambda builder, x: _call_llvm_intrinsic(builder, "sqrt", x.type, x))


@_define_intrinsic
def keep_first_lanes(_: object, vector: SimdVector, n_lanes: types.Type) -> _TypedCode:
    """Set all lanes of `vector` after the first `n_lanes` to zero."""

    def emit(builder: ir.IRBuilder, vector: ir.Value, n_lanes: ir.Value) -> ir.Value:
        lane_indices = vector.type([float(lane) for lane in range(vector.type.count)])
        return builder.select(builder.fcmp_ordered("<", lane_indices, n_lanes), vector, vector.type(None))

    return _build_elementwise((vector, n_lanes), emit)


@_define_intrinsic
def reduce_sum(_: object, vector: SimdVector) -> _TypedCode:
    """Return the sum of the lanes."""

    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        element = vector.type.element
        return _call_llvm_intrinsic(builder, "vector.reduce.fadd", element, element(-0.0), vector)

    return _build_elementwise((vector,), emit, vector.dtype)


@_define_intrinsic
def any_less(_: object, a: types.Type, b: types.Type) -> _TypedCode:
    """Return whether `a < b` in any lane."""

    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        mask = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(a.type.count))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return _build_elementwise((a, b), emit, types.boolean)
