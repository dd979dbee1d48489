"""Reading a response as events: which of its two values is one."""

import numpy as np
import polars as pl

from ssdstats.errors import SsdError, listing
from ssdstats.families.reading import ResponseColumns, labels_of
from ssdstats.rows.cells import NO_WORDS, YES_WORDS, level_key, read_column
from ssdstats.rows.observations import Observations


def read_event(response: ResponseColumns) -> Observations:
    """A response of two values, as 0 and 1."""
    response.check_variation()
    name = response.name
    values = response.values
    ends = response.two_values()
    if ends is None:
        raise _too_many_values(response)
    labels = labels_of(values, ends)
    if response.event is None:
        which = obvious_event(labels, values.declared)
    else:
        which = _named_event(labels, response.event, name)
    if which is None:
        shown = [label if values.levels is None else repr(label) for label in labels]
        raise SsdError(
            f"The response {name!r} has the values {shown[0]} and {shown[1]}. Say which is the "
            f"event: event={shown[0]} or event={shown[1]}."
        )
    y = (values.numbers == ends[which]).astype(float)
    return response.observed(y, event=labels[which], other=labels[1 - which])


def _too_many_values(response: ResponseColumns) -> SsdError:
    values = response.values
    found = labels_of(values, np.unique(values.numbers))
    advice = "Recode it to two, as with I(y == 'a')"
    if not values.levels:
        advice = (
            "For a measurement or a count pass family='gaussian' or 'poisson'. For successes out "
            "of trials write cbind(ok, bad), or give a proportion its trials as weights=. Or "
            "recode it, as with I(y > 0)"
        )
    return SsdError(
        f"A yes/no response has two values, but {response.name!r} has {len(found):,}: "
        f"{listing(found, quote=values.levels is not None)}. {advice}."
    )


def obvious_event(labels: list[str], declared: bool) -> int | None:
    words = [label.casefold() for label in labels]
    for which in (1, 0):
        if words[which] in (*YES_WORDS, "1") and words[1 - which] in (*NO_WORDS, "0", "-1"):
            return which
    return 1 if declared else None


def _named_event(labels: list[str], event: object, name: str) -> int:
    def same(label: str) -> bool:
        if level_key(label) == level_key(str(event)):
            return True
        both = read_column(pl.Series([label]))
        given = read_column(pl.Series([str(event)]))
        return both.levels is None and given.levels is None and both.numbers[0] == given.numbers[0]

    for which, label in enumerate(labels):
        if same(label):
            return which
    raise SsdError(
        f"event={event!r} is not a value of {name!r}, which has {listing(labels, quote=True)}."
    )
