"""The disk cache of compiled kernels: never stale, and rebuilt when a file is damaged.

This builds on numba's private caching classes. tests/test_dependencies.py pins what it assumes.
"""

import hashlib
import pkgutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_KEY = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


class _KeyedFiles(caching.CompileResultCacheImpl):
    """numba does not notice an edit to a callee in another file, so all the kernels name a file."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_SOURCE_KEY}"


def _load_callee(name: str, signature: Any, symbol: str) -> None:
    """A caller whose callee is absent would crash, so it counts as damaged."""
    callee = pkgutil.resolve_name(name)
    callee.compile(signature)
    if callee.overloads[signature].fndesc.mangled_name != symbol:
        raise LookupError(symbol)


class _Cache(caching.FunctionCache):
    _impl_class = _KeyedFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        """None, which has numba compile, if the files cannot be read."""
        rtsys.initialize(context)  # numba would also import the whole of its compiler.
        try:
            compiled = self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None
        if compiled is not None:
            self._note_how_to_load(compiled)
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._note_how_to_load(compiled)
        callees = [callee.load_again for callee in compiled.library.kernels]
        with suppress(OSError):  # A full disk should cost only the next compile.
            super().save_overload(signature, compiled._replace(reload_init=callees))

    def _note_how_to_load(self, compiled: Any) -> None:
        name = f"{self._py_func.__module__}:{self._py_func.__qualname__}"
        symbol = compiled.fndesc.mangled_name
        compiled.library.load_again = partial(_load_callee, name, compiled.signature.args, symbol)


def enable_cache(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # Nowhere is writable: compile in each process.
        dispatcher._cache = _Cache(dispatcher.py_func)
