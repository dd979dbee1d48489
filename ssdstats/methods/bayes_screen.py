"""Screening by posterior inclusion probabilities."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_between, check_count, refuse_unused
from ssdstats.families.family import SlabPrior
from ssdstats.families.table import require
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.frame.sampling import refuse_design
from ssdstats.methods.bayes_pilot import SMALL_TABLE, find_pilot
from ssdstats.methods.heredity import heredity_name
from ssdstats.models.experiment import Experiment
from ssdstats.numerics.aliasing import determined_by
from ssdstats.numerics.chains import Chains, sample_posterior
from ssdstats.numerics.decision import Decision, within_false_share
from ssdstats.numerics.posterior import Posterior, make_prior, prior_of_empty_model
from ssdstats.numerics.ties import strongest_first
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report import plots
from ssdstats.report.experiment_plots import experiment_plots
from ssdstats.report.notes import (
    alias_column,
    aliases_of,
    coding_notes,
    dispersion_note,
    nested_terms,
    nesting_note,
)
from ssdstats.report.numbers import fixed, number
from ssdstats.report.result import Plots, Selection, announce
from ssdstats.report.summary import Block, Table

_MOST_COLUMNS = 20_000
_EVEN_COSTS = (1.0, 1.0)
_MOST_MODELS = 20
_LONGER_WITH_INTERACTIONS = 4


def _usual_sweeps(frame: ModelFrame, slab: SlabPrior) -> int:
    """Interactions wait for their parents, so chains mix slowly. A small table affords more."""
    is_small = frame.y.size * frame.spec.owner.size <= SMALL_TABLE
    return slab.sweeps * (_LONGER_WITH_INTERACTIONS if is_small and frame.formula.parents else 1)


def _rows_shown(selected: Array) -> int:
    """Those selected, and a few that came close."""
    return int(np.clip(selected.sum() + 4, 10, 40))


@dataclass(frozen=True)
class BayesScreen:
    costs: tuple[float, float] | None = None
    heredity: str | bool = "weak"
    chains: int = 4
    draws: int | None = None
    fdr: float | None = None

    def __post_init__(self) -> None:
        if self.fdr is not None:
            check_between("fdr", self.fdr, 0, 1)
            refuse_unused("with fdr=", costs=self.costs)
        if self.costs is not None:
            if not isinstance(self.costs, tuple | list) or len(self.costs) != 2:
                raise SsdError("costs must be a pair: the weights of Type I and of Type II error.")
            for cost in self.costs:
                check_between("Each of costs", cost, 0, math.inf)
        heredity_name(self.heredity)
        check_count("chains", self.chains, 2, 100)
        if self.draws is not None:
            check_count("draws", self.draws, 10)

    def __call__(self, frame: ModelFrame, run: Run) -> BayesScreenResult:
        require(frame.family, lambda f: f.slab_prior, "bayes_screen", "Use penalized().")
        refuse_design(frame.observations, "bayes_screen")
        slab = frame.family.slab_prior
        assert slab is not None
        if frame.spec.owner.size > _MOST_COLUMNS:
            raise SsdError(
                f"bayes_screen takes at most {_MOST_COLUMNS:,} columns. Screen with su_screen "
                "first."
            )
        frame = frame.centred.filled_once
        basis = frame.basis
        prior = make_prior(basis, slab, frame.formula.parents, heredity_name(self.heredity))
        pilot = find_pilot(
            frame, slab, lambda own: BayesScreen(heredity=self.heredity)(own, run).scores, run
        )
        sweeps = self.draws or _usual_sweeps(frame, slab)
        chains = Chains(self.chains, sweeps, self.draws is None, pilot.terms)
        posterior = sample_posterior(basis, prior, chains, pilot.by_row, run)
        chosen = self._chosen(frame, posterior, prior_of_empty_model(prior))
        caution = (
            f"The chains did not converge (R-hat {posterior.rhat.max(initial=1):.2f} after "
            f"{posterior.sweeps:,} draws each), so the probabilities are rough. Raise draws."
        )
        return BayesScreenResult(
            sample=frame.sample,
            chosen=basis.for_all_terms(chosen),
            scores=basis.for_all_terms(np.where(basis.keep, 1.0, posterior.inclusion)),
            selector=self,
            origin=frame,
            posterior=posterior,
            dispersion=pilot.dispersion,
            cautions=() if posterior.converged else (caution,),
        )

    def _chosen(self, frame: ModelFrame, posterior: Posterior, prior_empty: float) -> Array:
        basis = frame.basis
        if self.fdr is None:
            variables = [frame.formula.terms[t] for t in basis.terms.tolist()]
            costs = self.costs or _EVEN_COSTS
            chosen = Decision(basis, posterior, variables, costs, prior_empty).chosen()
        else:
            chosen = basis.keep.copy()
            chosen[~basis.keep] = within_false_share(posterior.inclusion[~basis.keep], self.fdr)
        chosen[list(determined_by(basis, chosen))] = False
        return chosen | basis.keep


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesScreenResult(Selection):
    """The result of `bayes_screen`. Plots: "ranking", and those of an experiment."""

    selector: BayesScreen
    posterior: Posterior
    dispersion: float
    method = "bayes_screen"

    @property
    def _title(self) -> str:
        return "Bayesian screening (spike and slab)"

    def tidy(self) -> pl.DataFrame:
        """A row per term. `score` is the probability that it is active.

        `effect` is a one-column term's posterior mean if active, on the data's own scale. In an
        experiment, `coded_effect` is the change from its first level to its last, as if every
        factor ran from -1 to +1. For a factor of more levels it is the range of their effects.
        """
        basis, regression = self.frame.basis, self.frame.regression
        slopes = regression.to_data_scale(basis.spread(self.posterior.draws[:, :-1]))
        times = np.append(1, self._active_in_draws.sum(axis=0)[regression.owner[1:]])
        if_active = slopes.sum(axis=0) / np.where(times, times, np.nan)
        effect = np.full(self.chosen.size, np.nan)
        single = basis.widths == 1
        effect[basis.terms[single]] = if_active[basis.columns[basis.starts[:-1][single]]]
        coded = np.full(self.chosen.size, np.nan)
        if self._experiment is not None:
            coded = self._experiment.coded_effects(if_active)
        table = self._term_table(
            effect=effect,
            mc_error=basis.for_all_terms(self.posterior.error),
            rhat=np.maximum(basis.for_all_terms(self.posterior.rhat), 1.0),
            coded_effect=coded,
        )
        return table.with_columns(
            aliased_with=alias_column(self.sample.formula.labels, aliases_of(self.frame))
        )

    @cached_property
    def _experiment(self) -> Experiment | None:
        return Experiment.of(self.frame)

    @cached_property
    def _active_in_draws(self) -> Array:
        basis = self.frame.basis
        return basis.for_all_terms(basis.nonzero(self.posterior.draws[:, :-1]))

    def _factor_score(self, terms: list[int]) -> float:
        """The likeliest term's own figure is the more exact, so the draws only add to it."""
        likeliest = terms[self.scores[terms].argmax()]
        without = ~self._active_in_draws[:, likeliest]
        others = self._active_in_draws[:, terms].any(axis=1)
        otherwise = np.sum(others & without) / max(without.sum(), 1)
        return float(self.scores[likeliest] + (1 - self.scores[likeliest]) * otherwise)

    @property
    def models(self) -> pl.DataFrame:
        """The likeliest models, up to 20: `rank`, `terms`, `size`, `probability` and `formula`.

        A probability is a share of the draws kept, so among many terms most are rough.
        """
        states, counts = np.unique(self._active_in_draws, axis=0, return_counts=True)
        order = np.lexsort((states.sum(axis=1), -counts))[:_MOST_MODELS]
        terms = [np.flatnonzero(state) for state in states[order]]
        formula = self.sample.formula
        whole = (np.flatnonzero(formula.with_parents(state)) for state in states[order])
        return pl.DataFrame(
            {
                "rank": np.arange(1, order.size + 1),
                "terms": pl.Series(list(map(self._names, terms)), dtype=pl.List(pl.String)),
                "size": states[order].sum(axis=1),
                "probability": counts[order] / counts.sum(),
                "formula": list(map(formula.text, whole)),
            }
        )

    def _figures(self) -> dict[str, Any]:
        posterior = self.posterior
        taken = self.chosen[self.frame.basis.terms]
        searched = self.chosen & ~self.frame.keep
        if_left, if_taken = posterior.risks
        return super()._figures() | {
            "converged": posterior.converged,
            "rhat": posterior.rhat.max(initial=1.0),
            "draws": posterior.sweeps * self.selector.chains,
            "expected_active": self.scores.sum(),
            "expected_type1": if_taken[taken].sum(),
            "expected_type2": if_left[~taken].sum(),
            "expected_fdr": np.sum(1 - self.scores[searched]) / max(searched.sum(), 1),
        }

    def _blocks(self) -> Iterable[Block]:
        f = self._figures()
        fdr = self.selector.fdr
        yield self._answer(f" at a false discovery rate of {fdr:g}" if fdr else "")

        if self.sample.formula.parents:
            yield self._factor_table()
        yield self._table_of_terms()
        rule = f"The selection is the largest that keeps that share within {fdr or 0:g}"
        if fdr is None:
            false, missed = self.selector.costs or _EVEN_COSTS
            rule = (
                f"The selection weighs the expected Type I error ({f['expected_type1']:.2f}) "
                f"against Type II error ({f['expected_type2']:.2f}), {false:g} to {missed:g}"
            )
        yield (
            f"About {f['expected_active']:.1f} terms are active, and a share of about "
            f"{f['expected_fdr']:.2f} of those selected are not. {rule}, so it can include terms "
            "that are less likely than not."
        )
        yield f"{self.selector.chains} chains, {f['draws']:,} draws, largest R-hat {f['rhat']:.3f}."

    def _table_of_terms(self) -> Table:
        table = self.tidy()
        experiment = self._experiment

        def row(t: int) -> list[str]:
            own = table.row(t, named=True)
            effect = [number(own["effect"])]
            if experiment is not None:
                effect = [number(own["coded_effect"]), experiment.change(t)]
            figures = fixed(own["score"]), fixed(own["mc_error"]), *effect
            return [own["term"], *figures, "yes" * own["selected"]]

        levels = ["Levels"] * (experiment is not None)
        headers = ["Term", "P(active)", "MC error", "Effect if active", *levels, "Selected"]
        order = strongest_first(self.scores).tolist()
        return Table.shortened("", headers, order, row, _rows_shown(self.chosen))

    def _factor_table(self) -> Table:
        factors = self.factors
        rows = [[name, fixed(score), "yes" * taken] for name, score, taken in factors.rows()]
        order = strongest_first(factors["score"].to_numpy()).tolist()
        most = _rows_shown(factors["selected"].to_numpy())
        caption = "By factor, alone or in an interaction"
        headers = ["Factor", "P(active)", "Selected"]
        return Table.shortened(caption, headers, order, rows.__getitem__, most)

    def _notes(self) -> Iterable[str]:
        frame = self.frame
        yield from coding_notes(frame)
        yield nesting_note(frame, nested_terms(frame, self.chosen))
        yield dispersion_note(frame, self.dispersion, "The probabilities")

    def _plots(self) -> Plots:
        labels = self.sample.formula.labels
        x = "Probability of being active"
        return {
            "ranking": lambda ax: plots.ranked_bars(
                ax, self._title, x, labels, self.scores, self.chosen
            )
        } | experiment_plots(self._experiment, self.chosen)


@public
def bayes_screen(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    fdr: float | None = None,
    costs: tuple[float, float] | None = None,
    heredity: str | bool = "weak",
    chains: int = 4,
    draws: int | None = None,
    event: object = None,
    keep: Keep = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
    dispersion: float | None = None,
    missing: str | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> BayesScreenResult:
    """Give each term its probability of being active, in a logistic, linear or Poisson model.

    Without `fdr`, terms are selected for a low expected Type I plus Type II error rate, and
    sparingly if the data suggest that nothing is active. The prior is generic: few active terms,
    with normal effects of unknown typical size.

    Args:
        fdr: Select the most terms whose expected share of false ones is at most this.
        costs: The weights of the Type I and the Type II error rate; equal by default.
        heredity: An interaction needs one parent ("weak"), all ("strong") or "none".
        chains: How many chains to run and compare.
        draws: Per chain. By default the chains run until they agree, within a limit.

    >>> screen = ssd.bayes_screen("death ~ dw + asthma + copd", ssd.load_trauma(), seed=1)
    >>> screen.tidy().sort("score")["term"][-1]
    'dw'
    """
    method = BayesScreen(costs=costs, heredity=heredity, chains=chains, draws=draws, fdr=fdr)
    run = Run(seed, n_jobs, progress)
    frame = model_frame(
        formula,
        data,
        family=family,
        event=event,
        keep=keep,
        weights=weights,
        sampling_weights=sampling_weights,
        cluster=cluster,
        dispersion=dispersion,
        missing=missing,
        seed=seed,
    )
    return announce(method(frame, run))
