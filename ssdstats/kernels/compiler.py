"""How kernels are compiled: serial, free of the GIL, and cached under a key of their source."""

import gc
import math
import sys
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import overload

from ssdstats.kernels.cache import enable_cache
from ssdstats.kernels.linking import HelperCompiler, KernelCompiler

# Passing a literal would have numba compile the callee once more, for that value alone.
as_variable = cast(Callable[[int], int], np.int64)
as_flag = cast(Callable[[bool], bool], np.bool_)

_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "forceinline": False,  # Left unset, it would be taken from whichever caller came first.
    # Sums may be reordered so that they vectorize; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
}
_HELPER_OPTIONS = _OPTIONS | {
    "_nrt": False,
    "no_cpython_wrapper": True,
    "pipeline_class": HelperCompiler,
}


def _cached[Function: Callable[..., Any]](function: Function, allocates: bool) -> Function:
    compiled = numba.njit(function, _nrt=allocates, pipeline_class=KernelCompiler, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        enable_cache(compiled)
    return cast(Function, compiled)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python may call."""
    return _cached(function, allocates=True)


def leaf[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python may call and that allocates nothing.

    It keeps no reference counts, so array views inside its loops are free.
    """
    return _cached(function, allocates=False)


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a leaf that only other kernels call; leaving out its wrapper saves compile time.

    It must not return an array to a function that allocates, which would free it once too often.
    """
    return cast(Function, numba.njit(function, **_HELPER_OPTIONS))


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """A named part of one kernel, whose source is pasted in where it is called.

    A function is compiled together with all that it calls, so a helper that calls a solver would
    have that solver compiled once more.
    """
    return cast(Function, numba.njit(function, inline="always", **_OPTIONS))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper for inner loops whose arguments are too many arrays to pass cheaply."""
    return cast(Function, numba.njit(function, **_HELPER_OPTIONS | {"forceinline": True}))


def in_kernels[Function: Callable[..., Any]](stand_in: Function) -> Callable[[Function], Function]:
    """Have kernels call `stand_in` wherever they name the plain function that this decorates."""

    def register(function: Function) -> Function:
        choose = wraps(stand_in)(lambda *types: stand_in)
        overload(function, jit_options=_HELPER_OPTIONS, strict=False)(choose)
        return function

    return register


class _WhileCompiling(event.Listener):
    """Says once per process why the first call is slow, times it, and holds the collector off.

    The compiler makes millions of objects, and collecting them as it goes takes a seventh of its
    time. numba compiles under one lock, so the calls here come nested and never side by side.
    """

    outermost: Any = None  # the kernel being compiled
    was_collecting = False
    since = math.inf  # when that began
    spent = 0.0  # on earlier ones

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        is_ours = (dispatcher.py_func.__module__ or "").startswith(__package__)
        if self.outermost is not None or not is_ours:
            return
        if not self.spent:
            print("ssdstats: compiling for this machine (first use only) ...", file=sys.stderr)
        self.outermost = dispatcher
        self.since = time.monotonic()
        self.was_collecting = gc.isenabled()
        gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] is not self.outermost:
            return
        self.outermost = None
        self.spent += time.monotonic() - self.since
        self.since = math.inf
        if self.was_collecting:
            if not gc.get_freeze_count():  # Aged like this, its objects wait for a full collection.
                gc.freeze()
                gc.unfreeze()
            gc.enable()


_COMPILING = _WhileCompiling()
event.register("numba:compile", _COMPILING)


def working_time() -> float:
    """A clock that stands still during compiling, so that first use costs no search its time."""
    return min(time.monotonic(), _COMPILING.since) - _COMPILING.spent
