"""How kernels are compiled: serial, free of the GIL, and cached under a key of their source."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

from ssdstats.kernels.cache import enable_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Passing a literal would have numba compile the callee once more, for that value alone.
as_variable = cast(Callable[[int], int], np.int64)

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered so that they vectorize; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
}


def _cached(function: Function, allocates: bool) -> Function:
    compiled = numba.njit(function, _nrt=allocates, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        enable_cache(compiled)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a function that Python may call."""
    return _cached(function, allocates=True)


def leaf(function: Function) -> Function:
    """Compile a function that Python may call and that allocates nothing.

    It keeps no reference counts, so array views inside its loops are free.
    """
    return _cached(function, allocates=False)


def helper(function: Function) -> Function:
    """Compile a leaf that only other kernels call; leaving out its wrapper saves compile time."""
    return cast(Function, numba.njit(function, _nrt=False, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: Function) -> Function:
    """A helper for inner loops whose arguments are too many arrays to pass cheaply."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(function, _nrt=False, **options))


class _CompileNotice(event.Listener):
    """Says once per process why the first call is slow."""

    said = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith(__package__):
            self.said = True
            print("ssdstats: compiling for this machine (first use only) ...", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
