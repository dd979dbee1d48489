"""Refusing to work in a forked process whose first use of polars would hang."""

import os
from contextlib import suppress
from pathlib import Path

from ssdstats.errors import SsdError

_POLARS_THREADS = ("polars-0", "async-executor")


class _State:
    used_polars = False  # this package did, in this process
    has_threads = False  # polars has, as of the last fork
    would_hang = False


def _before_fork() -> None:
    """The user's own code may have started polars' threads too. Only Linux tells their names."""
    names = []
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # That thread has just ended.
            names.append(path.read_text())
    running = any(name.startswith(_POLARS_THREADS) for name in names)
    _State.has_threads = running if names else _State.used_polars


def _in_child() -> None:
    _State.would_hang |= _State.has_threads


def before_using_polars() -> None:
    """A fork copies polars' pool but not its threads, so any work sent there waits forever."""
    if _State.would_hang:
        raise SsdError(
            "This process was forked after polars had started, and would hang. Start the workers "
            "with multiprocessing.get_context('spawn'), or use threads or joblib's default backend."
        )
    _State.used_polars = True


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)
