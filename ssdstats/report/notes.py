"""What summaries say about the data: the event, the rows, the coding and what was set aside."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import listing
from ssdstats.frame.formula import label_of
from ssdstats.frame.model_frame import ModelFrame, Sample
from ssdstats.numerics.aliasing import determined_by
from ssdstats.report.numbers import counted, number, p_value, percent
from ssdstats.report.style import labelled
from ssdstats.report.summary import Concern

_DOUBTFUL = 0.05  # a p-value
_LEAST_SHARE = 0.005  # of a term's information, for its loss to be mentioned


def names_of(names: Iterable[str], most: int = 8) -> str:
    """Semicolons part them if a name has a comma of its own, outside a call's brackets."""
    shown = list(map(labelled, names))
    has_comma = any("," in re.sub(r"\(.*\)", "", name) for name in shown[: most + 1])
    return listing(shown, most, separator="; " if has_comma else ", ")


def describe_sample(sample: Sample) -> str:
    name = labelled(label_of(sample.formula.response))
    response = f"Response: {name}" + (f" ({sample.family.name})." if sample.family else ".")
    if sample.events is not None and sample.trials is not None:
        share = percent(sample.events / sample.trials)
        response = (
            f"Events: {sample.event}, in {sample.events:,} of {sample.trials:,} trials ({share})."
        )
    elif sample.events is not None:
        events = f"{counted(sample.events, 'event')}, {percent(sample.events / sample.n)}"
        response = f"Event: {name} = {sample.event}, not {sample.other} ({events})."
    lines = [response, f"Rows: {sample.n:,} used, {sample.n_dropped:,} dropped."]
    if sample.clusters:
        lines.append(f"Clusters: {sample.clusters:,}, by {sample.roles.cluster}.")
    if sample.roles.sampling_weights is not None:
        lines.append(f"Sampling weights: {sample.roles.sampling_weights}.")
    return " ".join(lines)


def mean_name(frame: ModelFrame) -> str:
    """For an axis."""
    observations = frame.observations
    name = labelled(label_of(frame.formula.response))
    if observations.trials is not None:
        return f"Share of {observations.event}"
    return f"Share with {name} = {observations.event}" if observations.binary else f"Mean {name}"


def dispersion_note(frame: ModelFrame, dispersion: float, allowed_in: str) -> str:
    if dispersion == 1 or frame.family.least_squares or frame.observations.has_design:
        return ""
    if frame.observations.dispersion:
        return f"The dispersion is fixed at {dispersion:g}."
    return Concern(
        f"Dispersion {number(dispersion, 2)}: the response varies that many times as much as a "
        f"{frame.family.model_name} model allows. {allowed_in} allow for it, by "
        "quasi-likelihood; dispersion=1 would not."
    )


def imputation_note(frame: ModelFrame, shares: Array, shown: Array) -> str:
    """`shares` of each term's information are missing."""
    order = np.argsort(-shares, kind="stable")
    shown = shown & (shares >= _LEAST_SHARE)
    terms = [f"{labelled(frame.formula.labels[t])} {shares[t]:.0%}" for t in order[shown[order]]]
    note = f"Pooled over {frame.draws.copies} imputations by Rubin's rules."
    return f"{note} Missing information: {names_of(terms, 80)}." if terms else note


def hazard_note(concordance: float, tests: pl.DataFrame) -> str:
    note = f"Concordance {number(concordance)}."
    if tests.is_empty():
        return note
    *terms, (_, overall) = tests["term", "p_value"].rows()
    note += f" Test of proportional hazards: p {_equals(overall)} over all terms."
    doubtful = [f"{labelled(term)} (p {_equals(p)})" for term, p in terms if p < _DOUBTFUL]
    if not doubtful:
        return note
    return Concern(
        f"{note} The ratio may change with time for {listing(doubtful)}; consider strata()."
    )


def _equals(p: float) -> str:
    shown = p_value(p)
    return shown.replace("<", "< ") if shown.startswith("<") else f"= {shown}"


def chain_note(sample: Sample) -> str:
    if sample.earlier is None:
        return ""
    label = sample.earlier.source.label
    return (
        f"The terms came from {label} on these rows; validate() and infer() allow for both stages."
    )


def naive_p_cautions(sample: Sample) -> tuple[str, ...]:
    """For a result that shows p-values, if its terms were selected on the same rows."""
    if sample.earlier is None:
        return ()
    return (
        f"The terms were selected by {sample.earlier.source.label} on these same rows, so the "
        "p-values and intervals here are too optimistic. infer() gives valid ones.",
    )


def name_list(heading: str, names: Sequence[str]) -> str:
    return f"{heading}: {names_of(names, 30)}." if names else ""


def _alias_groups(first_alias: Array) -> dict[int, list[int]]:
    """`first_alias` gives, for each term, the first that it cannot be told from."""
    groups: dict[int, list[int]] = {}
    for t in np.flatnonzero(first_alias != np.arange(first_alias.size)).tolist():
        groups.setdefault(first_alias[t], [first_alias[t]]).append(t)
    return groups


def alias_note(labels: Sequence[str], first_alias: Array) -> str:
    groups = [
        " = ".join(labelled(labels[t]) for t in group[:6]) + " = ..." * (len(group) > 6)
        for group in _alias_groups(first_alias).values()
    ]
    found = "; ".join(groups[:12]) + (f"; and {len(groups) - 12} more" if len(groups) > 12 else "")
    return Concern(f"Fully aliased, so the data cannot tell them apart: {found}." if groups else "")


def alias_column(labels: Sequence[str], first_alias: Array) -> pl.Series:
    """For each term, the others that it cannot be told from."""
    others: list[str | None] = [None] * first_alias.size
    for group in _alias_groups(first_alias).values():
        for t in group:
            others[t] = listing((labels[u] for u in group[:100] if u != t), 20)
    return pl.Series(others, dtype=pl.String)


def aliases_of(frame: ModelFrame) -> Array:
    first_alias = np.arange(frame.keep.size)
    basis = frame.basis
    first_alias[basis.terms] = basis.terms[basis.first_alias]
    return first_alias


def nested_terms(frame: ModelFrame, chosen: Array) -> dict[int, int]:
    """Each term that a wider selected term determines, with that term."""
    basis = frame.basis
    nested = determined_by(basis, chosen[basis.terms])
    return {int(basis.terms[t]): int(basis.terms[host]) for t, host in nested.items()}


def nesting_note(frame: ModelFrame, nested: dict[int, int]) -> str:
    labels = frame.formula.labels
    pairs = [f"{labels[t]} (by {labels[host]})" for t, host in nested.items() if not frame.keep[t]]
    return Concern(name_list("Set aside as aliased, being determined by a selected term", pairs))


def coding_notes(
    frame: ModelFrame, with_aliases: bool = True, with_references: bool = True
) -> Iterable[str]:
    """Reference levels, constant columns, kept terms and fully aliased terms."""
    spec, regression, formula = frame.spec, frame.regression, frame.formula
    references = [
        f"{labelled(formula.variable_labels[v])} = {factor.name(factor.seen[0])}"
        for v, factor in sorted(spec.factors.items())
        if len(factor.seen) > 1 and not factor.logical and with_references
    ]
    varying = regression.terms_of(regression.varying)
    constant = [formula.labels[t] for t in np.flatnonzero(~varying)]
    flat = (regression.problem.scale == 0) & np.append(varying, False)[regression.owner]
    constant += [spec.names[j] for j in np.flatnonzero(flat)]
    yield name_list("With a coefficient fixed at 1", [call.label for call in formula.offsets])
    if formula.strata is not None:
        yield f"Baseline hazards: {len(frame.observations.strata):,}, by {formula.strata.label}."
    yield name_list("Reference levels", references)
    for v, basis in spec.bases.items():
        if knots := basis.describe():
            yield f"Knots of {labelled(formula.variable_labels[v])}: {knots}."
    yield name_list("Set aside as constant", constant)
    yield name_list("Always kept", [formula.labels[t] for t in np.flatnonzero(frame.keep)])
    if with_aliases:
        yield alias_note(formula.labels, aliases_of(frame))
