"""Screening by posterior inclusion probabilities."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ssdstats.errors import SsdError, check_between, check_count
from ssdstats.families.table import require
from ssdstats.frame.build import model_frame
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.frame.options import Keep
from ssdstats.frame.sampling import refuse_design
from ssdstats.methods.heredity import heredity_name
from ssdstats.numerics.aliasing import determined_by
from ssdstats.numerics.decision import Decision
from ssdstats.numerics.design_effects import design_effects
from ssdstats.numerics.posterior import (
    Chains,
    Posterior,
    make_prior,
    prior_of_empty_model,
    sample_posterior,
)
from ssdstats.numerics.ties import strongest_first
from ssdstats.parallel import Run, Seed
from ssdstats.report import plots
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


@dataclass(frozen=True)
class BayesScreen:
    costs: tuple[float, float] = (1.0, 1.0)
    heredity: str | bool = "weak"
    chains: int = 4
    draws: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.costs, tuple | list) or len(self.costs) != 2:
            raise SsdError("costs must be a pair: the weights of Type I and of Type II error.")
        for cost in self.costs:
            check_between("Each of costs", cost, 0, math.inf)
        heredity_name(self.heredity)
        check_count("chains", self.chains, 2, 100)
        if self.draws is not None:
            check_count("draws", self.draws, 10)

    def __call__(self, frame: ModelFrame, run: Run) -> "BayesScreenResult":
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
        chains = Chains(self.chains, self.draws or slab.sweeps, extend=self.draws is None)
        posterior = sample_posterior(basis, prior, chains, design_effects(frame.basis).common, run)
        variables = [frame.formula.terms[t] for t in basis.terms.tolist()]
        decision = Decision(basis, posterior, variables, self.costs, prior_of_empty_model(prior))
        chosen = decision.chosen()
        chosen[list(determined_by(basis, chosen))] = False
        chosen |= basis.keep
        caution = (
            f"The chains did not converge (R-hat {posterior.rhat.max(initial=1):.2f} after "
            f"{posterior.sweeps:,} draws each), so the probabilities are rough. Raise draws."
        )
        return BayesScreenResult(
            sample=frame.sample,
            chosen=basis.for_all_terms(chosen),
            scores=basis.for_all_terms(
                np.where(basis.keep, 1.0, np.minimum(posterior.inclusion, 1.0))
            ),
            selector=self,
            origin=frame,
            posterior=posterior,
            cautions=() if posterior.converged else (caution,),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesScreenResult(Selection):
    """The result of `bayes_screen`. Plots: "ranking"."""

    selector: BayesScreen
    posterior: Posterior
    method = "bayes_screen"

    @property
    def _title(self) -> str:
        return "Bayesian screening (spike and slab)"

    def tidy(self) -> pl.DataFrame:
        """A row per term. `score` is the probability that it is active.

        `effect` is a one-column term's posterior mean if active, on the data's own scale.
        """
        basis, regression = self.frame.basis, self.frame.regression
        slopes = regression.to_data_scale(basis.spread(self.posterior.draws[:, :-1]))
        slopes = slopes[:, basis.columns[basis.starts[:-1]]]
        times = np.count_nonzero(slopes, axis=0)
        effect = np.full(self.chosen.size, np.nan)
        known = (times > 0) & (basis.widths == 1)
        effect[basis.terms[known]] = slopes.sum(axis=0)[known] / times[known]
        table = self._term_table(
            effect=effect,
            mc_error=basis.for_all_terms(self.posterior.error),
            rhat=np.maximum(basis.for_all_terms(self.posterior.rhat), 1.0),
        )
        return table.with_columns(
            aliased_with=alias_column(self.sample.formula.labels, aliases_of(self.frame))
        )

    def _figures(self) -> dict[str, Any]:
        posterior = self.posterior
        taken = self.chosen[self.frame.basis.terms]
        if_left, if_taken = posterior.risks
        return super()._figures() | {
            "converged": posterior.converged,
            "rhat": posterior.rhat.max(initial=1.0),
            "draws": posterior.sweeps * self.selector.chains,
            "expected_active": self.scores.sum(),
            "expected_type1": if_taken[taken].sum(),
            "expected_type2": if_left[~taken].sum(),
        }

    def _blocks(self) -> Iterable[Block]:
        f = self._figures()
        rows = self.tidy().to_dicts()
        yield self._answer()

        def row(t: int) -> list[str]:
            own = rows[t]
            figures = fixed(own["score"]), fixed(own["mc_error"]), number(own["effect"])
            return [own["term"], *figures, "yes" if own["selected"] else ""]

        headers = ["Term", "P(active)", "MC error", "Effect if active", "Selected"]
        most = int(np.clip(self.chosen.sum() + 4, 10, 40))
        yield Table.shortened("", headers, strongest_first(self.scores).tolist(), row, most)
        yield (
            f"About {f['expected_active']:.1f} terms are active. The selection weighs the "
            f"expected Type I error ({f['expected_type1']:.2f}) against Type II error "
            f"({f['expected_type2']:.2f}), {self.selector.costs[0]:g} to "
            f"{self.selector.costs[1]:g}, so it can include terms that are less likely than not."
        )
        yield f"{self.selector.chains} chains, {f['draws']:,} draws, largest R-hat {f['rhat']:.3f}."

    def _notes(self) -> Iterable[str]:
        frame = self.frame
        yield from coding_notes(frame)
        yield nesting_note(frame, nested_terms(frame, self.chosen))
        yield dispersion_note(frame, design_effects(frame.basis).common, "The probabilities")

    def _plots(self) -> Plots:
        labels = self.sample.formula.labels
        x = "Probability of being active"
        return {
            "ranking": lambda ax: plots.ranked_bars(
                ax, self._title, x, labels, self.scores, self.chosen
            )
        }


def bayes_screen(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    costs: tuple[float, float] = (1.0, 1.0),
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
    """Give each term its probability of being active, in a logistic or linear model.

    Terms are selected for a low expected Type I plus Type II error rate, and sparingly if the
    data suggest that nothing is active. The prior is generic: few active terms, with normal
    effects of unknown typical size.

    Args:
        costs: The weights of the Type I and the Type II error rate.
        heredity: An interaction needs one parent ("weak"), all ("strong") or "none".
        chains: How many chains to run and compare.
        draws: Per chain. By default the chains run until they agree, within a limit.

    >>> screen = ssd.bayes_screen("death ~ dw + asthma + copd", ssd.load_trauma(), seed=1)
    >>> screen.tidy().sort("score")["term"][-1]
    'dw'
    """
    method = BayesScreen(costs, heredity, chains, draws)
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
