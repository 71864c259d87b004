"""Decorators that compile Numba kernels. Kernels are serial, release the GIL and do not allocate."""

import logging
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, cast

import numba
import numpy as np
from numba.core import event
from numba.core.dispatcher import Dispatcher

from covafc._utils.jit_cache import enable_cache
from covafc._utils.typing import FloatArray

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # No reference counting, which would otherwise run for each array of a named tuple at each subkernel call.
    "_nrt": False,
    # "nnan" and "ninf" are excluded: kernels use infinity as a bound, and must propagate NaN from the input.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls, with an on-disk cache."""
    dispatcher = numba.njit(function, **_OPTIONS)
    enable_cache(dispatcher)
    return dispatcher


def subkernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only kernels call. It is inlined into them and cached with them."""
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(function, **options)


def feature_kernel[**P, R](
    function: Callable[Concatenate[FloatArray, P], R],
) -> Callable[Concatenate[FloatArray, P], R]:
    """Compile a kernel whose first argument is the user's feature matrix, for float32 and float64 in any layout.

    By default Numba would compile again for each combination of dtype, memory order and write flag.
    """
    dispatcher = cast("Dispatcher", kernel(function))

    overloads: dict[tuple[Hashable, ...], dict[int, Callable[..., R]]] = {}

    def compile_overloads(*argument_types: numba.types.Type) -> dict[int, Callable[..., R]]:
        matrix_types = [numba.types.Array(dtype, 2, "A", readonly=True) for dtype in (numba.float32, numba.float64)]
        return {matrix.dtype.bitwidth // 8: dispatcher.compile((matrix, *argument_types)) for matrix in matrix_types}

    @wraps(function)
    def call_overload(X: FloatArray, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # Numba's own typing of an array takes longer than a kernel takes on one row.
        key = tuple(
            (a.dtype, a.ndim, a.flags.num) if type(a) is np.ndarray else dispatcher.typeof_pyval(a) for a in args
        )
        if key not in overloads:
            overloads[key] = compile_overloads(*map(dispatcher.typeof_pyval, args))
        return overloads[key][X.itemsize](X, *args, **kwargs)

    return call_overload


class _CompileListener(event.Listener):
    """Logs one warning that explains the compilation delay. Numba emits the event only on a cache miss."""

    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        if not self.has_logged and compile_event.data["dispatcher"].py_func.__module__.startswith("covafc."):
            self.has_logged = True
            logging.getLogger("covafc").warning("covafc is compiling its kernels for this machine. That happens once.")

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())
