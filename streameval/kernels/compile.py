"""The compile settings of every kernel.

Kernels are serial and release the GIL, so Dask supplies the threads. None uses ``fastmath``:
it would reorder the subtractions that keep far-off features exact.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy.typing as npt

from streameval.kernels.cache import KernelCache

Array: TypeAlias = npt.NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # A read-only install with no writable home has nowhere to cache.
    with contextlib.suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it. It may not allocate or return an array.

    In return it counts no references, which would cost more than most helpers' own work.
    """
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def frozen(array: Array) -> Array:
    """A read-only view. numba compiles read-only and writable arguments apart; this picks one."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array
