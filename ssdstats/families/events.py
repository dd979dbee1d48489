"""Reading a response as events: which of its two values is one."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from ssdstats.errors import SsdError, listing
from ssdstats.families.reading import ResponseColumns, labels_of
from ssdstats.rows.cells import Values, find_level, read_column
from ssdstats.rows.observations import Observations

YES_WORDS = ("yes", "y", "true", "t")
NO_WORDS = ("no", "n", "false", "f")
_NEGATIONS = {"no", "not", "non", "never", "without", "free"}
_EVENTS = {
    *("yes", "true", "dead", "died", "death", "deceased", "case", "cases", "event", "disease"),
    *("positive", "pos", "present", "abnormal", "malignant", "affected", "diseased", "ill"),
}
_NON_EVENTS = {
    *("false", "alive", "live", "lived", "living", "survived", "survivor", "survivors"),
    *("control", "controls", "negative", "neg", "absent", "normal", "benign"),
    *("unaffected", "healthy", "well", "censored"),
}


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
        which = obvious_event(labels, values.ordered)
    else:
        which = _named_event(labels, response.event, values, name)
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


def obvious_event(labels: list[str], ordered: bool) -> int | None:
    """In an order of the user's it is the second, unless the labels read the other way round."""
    words = [label.casefold() for label in labels]
    for which in (1, 0):
        if words[which] in (*YES_WORDS, "1") and words[1 - which] in (*NO_WORDS, "0", "-1"):
            return which
    return 1 if ordered and _sense(words[1]) >= _sense(words[0]) else None


def is_event_word(label: str) -> bool:
    return label.casefold() in (*YES_WORDS, "1") or _sense(label.casefold()) > 0


def _sense(label: str) -> int:
    """+1 if it reads as an event, -1 as its absence, and else 0."""
    words = set(re.findall(r"non|[^\W\d_]+", label.replace("none", "absent")))
    sense = bool(words & _EVENTS) - bool(words & _NON_EVENTS)
    return -(sense or 1) if words & _NEGATIONS else sense


def _named_event(labels: list[str], event: object, values: Values, name: str) -> int:
    """Numbers and truth values match by value, and labels by their text."""
    if (which := find_level(str(event), tuple(labels))) is not None:
        return which
    if values.levels is None or not isinstance(event, str):
        given = read_column(pl.Series([str(event)]))
        if given.levels is None and not np.isnan(given.numbers[0]):
            label = replace(given, logical=values.logical).label(given.numbers[0])
            if label in labels and (not values.logical or given.numbers[0] in (0, 1)):
                return labels.index(label)
    raise SsdError(
        f"event={event!r} is not a value of {name!r}, which has {listing(labels, quote=True)}."
    )
