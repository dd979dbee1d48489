"""How kernels are compiled: serial, free of the GIL, and cached under a key of their source."""

import hashlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Passing a literal would have numba compile the callee once more, for that value alone.
as_variable = cast(Callable[[int], int], np.int64)

_HERE = Path(__file__).parent
# numba does not notice an edit to a callee in another file, so all the files key the cache.
_KEY = hashlib.sha256(b"".join(f.read_bytes() for f in sorted(_HERE.glob("*.py")))).hexdigest()
_CACHE = str(Path(numba.config.CACHE_DIR or _HERE / "__pycache__") / f"ssdstats-{_KEY[:12]}")
_CONFIG_LOCK = threading.Lock()
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Sums may be reordered so that they vectorize; NaN and infinity keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz"},
}


def _cached(function: Function, allocates: bool) -> Function:
    compiled = numba.njit(function, _nrt=allocates, **_OPTIONS)
    with _CONFIG_LOCK:
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE
        try:
            compiled.enable_caching()
        except RuntimeError:
            pass  # Nowhere is writable: compile in each process.
        finally:
            numba.config.CACHE_DIR = usual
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


def _reinterpret(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float64))

    return numba.float64(numba.int64), generate


float_from_bits: Callable[[int | np.int64], float] = intrinsic(_reinterpret)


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
