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


# Without numba's runtime a kernel cannot allocate or return an array. In return it counts no
# references, compiles sooner, and loads from the cache without numba's compiler.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls. Its caller supplies every array."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # A read-only install with no writable home has nowhere to cache.
    with contextlib.suppress(RuntimeError):
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True} | _OPTIONS
    return cast(Function, numba.njit(**options)(function))


def frozen(array: Array) -> Array:
    """A read-only view. numba compiles read-only and writable arguments apart; this picks one."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array
