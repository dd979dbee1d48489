"""Repeating a selection on resamples, and counting the repeats that fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ssdstats.errors import SsdError
from ssdstats.parallel import Run
from ssdstats.report.result import Selection


@dataclass(frozen=True)
class _Failure:
    reason: str


def _guarded[Outcome](
    task: Callable[[Any, Run], Outcome], item: Any, run: Run
) -> Outcome | _Failure:
    try:
        return task(item, run)
    except (SsdError, np.linalg.LinAlgError) as error:
        return _Failure(str(error))


@dataclass(frozen=True)
class Repeats[Outcome]:
    outcomes: list[Outcome]
    failed: int
    cautions: tuple[str, ...]


def repeat[Outcome](
    task: Callable[[Any, Run], Outcome], items: Sequence[Any], label: str, run: Run
) -> Repeats[Outcome]:
    """Map the task over the items. If most fail there is no honest answer, so that is an error."""
    results = run.map(partial(_guarded, task), items, label)
    reasons = [result.reason for result in results if isinstance(result, _Failure)]
    message = (
        f"{len(reasons)} of {len(items)} resamples failed. The first: {reasons[0]}"
        if reasons
        else ""
    )
    if 2 * len(reasons) > len(items):
        raise SsdError(message)
    outcomes = [result for result in results if not isinstance(result, _Failure)]
    return Repeats(outcomes, len(reasons), (message,) if reasons else ())


def check_selection(result: object, function: str) -> None:
    if not isinstance(result, Selection):
        raise SsdError(
            f"{function} takes the result of a fit, screen or selection, not a "
            f"{type(result).__name__}."
        )
