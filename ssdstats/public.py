"""What surrounds every public call: one BLAS thread, and a sign of life if it takes long."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from types import FunctionType
from typing import Any, cast

lazy from tqdm.auto import tqdm

from ssdstats.parallel import ONE_BLAS_THREAD, QUIET_SECONDS, someone_is_watching

_TICK = 0.5  # seconds
_QUIET = "_made_without_progress"  # on a result, so that its own work is quiet too


def _tick(label: str, finished: threading.Event) -> None:
    start = time.monotonic()
    if finished.wait(QUIET_SECONDS):
        return
    style = {"bar_format": "{desc}: {n:.0f} s", "leave": False, "mininterval": 0, "miniters": 0}
    with tqdm(desc=label, initial=QUIET_SECONDS, **style) as clock:
        while not finished.wait(_TICK):
            clock.update(time.monotonic() - start - clock.n)


@contextmanager
def _clock(label: str) -> Iterator[None]:
    """It runs in a thread, and so keeps going through steps that have no bar of their own."""
    finished = threading.Event()
    thread = threading.Thread(target=_tick, args=(label, finished), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def public[Function: Callable[..., Any]](function: Function) -> Function:
    """For an analysis, or a result's method."""

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if ONE_BLAS_THREAD.users:  # Some outer call has seen to it all.
            with ONE_BLAS_THREAD:
                return function(*arguments, **options)
        quiet = options.get("progress") is False
        if arguments and "." in function.__qualname__:
            quiet = _QUIET in vars(arguments[0])
        shown = not quiet and someone_is_watching()
        with ONE_BLAS_THREAD, _clock(function.__name__) if shown else nullcontext():
            result = function(*arguments, **options)
        if quiet and isinstance(result, PublicMethods):
            vars(result)[_QUIET] = True
        return result

    return cast(Function, call)


class PublicMethods:
    """Makes `public` each method and property of a subclass whose name has no underscore first."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if name.startswith("_"):
                continue
            if isinstance(member, property) and member.fget:
                setattr(cls, name, property(public(member.fget), doc=member.__doc__))
            elif isinstance(member, FunctionType):
                setattr(cls, name, public(member))
