"""How a fit read its outcome, so that other rows' outcomes can be read the same way."""

from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from ssdstats.errors import SsdError
from ssdstats.families.events import obvious_event
from ssdstats.families.family import Family
from ssdstats.frame.calls import Call
from ssdstats.frame.formula import quote
from ssdstats.frame.functions import LEARNT_FROM_ROWS
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import DataOptions
from ssdstats.frame.outcomes import Outcomes, read_outcomes
from ssdstats.frame.syntax import CALL


class Outcome(NamedTuple):
    response: str  # as a formula spells it
    event: str | None  # None where the values leave no doubt
    weights: str | None
    sampling_weights: str | None
    cluster: str | None

    @classmethod
    def of(cls, frame: ModelFrame) -> Outcome:
        observations = frame.observations
        event = observations.event if observations.binary else None
        if event and obvious_event([str(observations.other), event], ordered=False) == 1:
            event = None
        roles = frame.held.roles
        response = quote(frame.formula.response)
        return cls(response, event, roles.weights, roles.sampling_weights, roles.cluster)

    def read(self, table: pl.DataFrame, family: Family) -> Outcomes:
        """New rows need not have been sampled as the old were, and may lack those columns."""
        roles: dict[str, Any] = {
            role: getattr(self, role) for role in ("weights", "sampling_weights", "cluster")
        }
        present = {role: name for role, name in roles.items() if name in table.columns}
        options = DataOptions(family=family, event=self.event, **present)
        outcomes = read_outcomes(f"{self.response} ~ 1", table, options)
        response = outcomes.formula.response
        for node in response.tree.walk() if isinstance(response, Call) else ():
            if node.kind == CALL and node.value in LEARNT_FROM_ROWS:
                raise SsdError(
                    f"{node.text} would be worked out anew, and change what the outcome means. "
                    "Fit the model with its value written in."
                )
        absent = tuple(
            f"The new rows have no {name!r}, and so no {role.replace('_', ' ')}."
            for role, name in roles.items()
            if name and role not in present
        )
        return replace(outcomes, reading_notes=outcomes.reading_notes + absent)
