"""Running selectors on a scenario's data sets."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from ssdstats.arrays import Array
from ssdstats.errors import SsdError, check_count
from ssdstats.frame.discrete import Discrete
from ssdstats.frame.model_frame import ModelFrame
from ssdstats.methods.screen import MarginalScreen
from ssdstats.numerics.contingency import Tables
from ssdstats.parallel import Run, Seed
from ssdstats.public import public
from ssdstats.report.result import Selector, announce
from ssdstats.simulation.result import Simulation, Tally
from ssdstats.simulation.scenario import Scenario
from ssdstats.workflows.selectors import Method, as_selector

_BLOCK = 1000  # Data sets drawn from one seed, if they are small.
_BLOCK_CELLS = 10**6
_PIECE = 20  # Data sets in one task, for methods that take them one at a time.


def _one_by_one(
    method: Selector, frame: ModelFrame, responses: Array, seeds: Array
) -> tuple[Array, Array, dict[int, str]]:
    """Flags, scores and errors. A data set that a method fails on selects nothing."""
    shape = len(responses), frame.keep.size
    chosen = np.zeros(shape, bool)
    scores = np.zeros(shape)
    errors = {}
    for r in np.flatnonzero(np.ptp(responses, axis=1)).tolist():
        try:
            choice = method(frame.with_response(responses[r]), Run(int(seeds[r]), 1, False))
            if not getattr(choice, "converged", True):
                raise SsdError("The fit did not converge.")
            chosen[r], scores[r] = choice.chosen, choice.scores
        except Exception as error:  # A user's function may raise anything.
            errors[r] = f"{type(error).__name__}: {error}"
    return chosen, scores, errors


def _takes_batches(method: Selector, frame: ModelFrame) -> bool:
    return isinstance(method, MarginalScreen) and frame.observations.binary


def _run_piece(
    methods: list[Selector], piece: tuple[Scenario, int, int, slice], run: Run
) -> list[Tally]:
    """Draw a block of data sets from its own seed, and judge every method on a part of it."""
    scenario, seed, count, part = piece
    rng = np.random.default_rng(seed)
    frame = scenario.frame(rng)
    responses, active = (values[part] for values in scenario.responses(frame, count, rng))
    seeds = rng.integers(2**63, size=count)[part]
    constant = np.ptp(responses, axis=1) == 0
    counted: dict[int | None, Tables] = {}
    ranked: dict[bytes, Tally] = {}  # Rules on one statistic share its ranking.
    tallies = []
    for method in methods:
        run.check_interrupt()
        if isinstance(method, MarginalScreen) and _takes_batches(method, frame):
            if method.bins not in counted:
                counted[method.bins] = Discrete.of(frame, method.bins).factors.cross(responses)
            tables = counted[method.bins]
            chosen, scores = method.decide(tables, frame.n)
            key = scores.tobytes() + str(method.bins).encode()
            if key not in ranked:
                ranked[key] = Tally.of_ranking(scores[tables.index], active, constant)
            tallies.append(ranked[key].with_choices(chosen, active, {}))
        else:
            chosen, scores, errors = _one_by_one(method, frame, responses, seeds)
            tallies.append(
                Tally.of_ranking(scores, active, constant).with_choices(chosen, active, errors)
            )
    return tallies


def _pieces(
    scenario: Scenario, methods: list[Selector], replicates: int, rng: np.random.Generator
) -> Iterable[tuple[Scenario, int, int, slice]]:
    """The data depend on the seed and the scenario alone, however the work is divided."""
    block = step = 1
    if scenario.fixed:
        frame = scenario.frame(rng)
        block = int(np.clip(_BLOCK_CELLS // (frame.y.size + frame.spec.owner.size), 1, _BLOCK))
        step = block if all(_takes_batches(method, frame) for method in methods) else _PIECE
    for first in range(0, replicates, block):
        seed = int(rng.integers(2**63))
        count = min(block, replicates - first)
        yield from (
            (scenario, seed, count, slice(start, start + step)) for start in range(0, count, step)
        )


def tallies_of(
    cases: dict[str, Scenario], selectors: dict[str, Selector], replicates: int, run: Run
) -> dict[tuple[str, str], Tally]:
    """By the labels of the scenario and the method."""
    pieces = [
        (label, piece)
        for label, scenario in cases.items()
        for piece in _pieces(scenario, list(selectors.values()), replicates, run.rng)
    ]
    done = run.map(
        partial(_run_piece, list(selectors.values())), [piece for _, piece in pieces], "Simulating"
    )
    parts: dict[tuple[str, str], list[Tally]] = {}
    for (label, _), tallies in zip(pieces, done, strict=True):
        for method, tally in zip(selectors, tallies, strict=True):
            parts.setdefault((label, method), []).append(tally)
    return {key: Tally.joined(tallies) for key, tallies in parts.items()}


def _labelled_scenarios(
    scenarios: Scenario | Iterable[Scenario] | Mapping[str, Scenario],
) -> dict[str, Scenario]:
    if isinstance(scenarios, Mapping):
        items = [(str(label), scenario) for label, scenario in scenarios.items()]
    else:
        listed = list(scenarios) if isinstance(scenarios, Iterable) else [scenarios]
        items = [
            (getattr(s, "name", None) or f"scenario {k}", s) for k, s in enumerate(listed, start=1)
        ]
    if not items or not all(isinstance(scenario, Scenario) for _, scenario in items):
        raise SsdError("scenarios must be a Scenario, or a list or dict of them.")
    if len(dict(items)) < len(items):
        raise SsdError("Two scenarios have the same name.")
    return dict(items)


def _labelled_methods(
    methods: Mapping[str, Method] | Iterable[str] | Method,
) -> dict[str, Selector]:
    if isinstance(methods, list | tuple) and all(isinstance(name, str) for name in methods):
        methods = {name: name for name in methods}
    elif isinstance(methods, str) or callable(methods):
        methods = {
            methods if isinstance(methods, str) else getattr(methods, "__name__", "method"): methods
        }
    if not isinstance(methods, Mapping) or not methods:
        raise SsdError("methods must be a dict from label to selector, or a list of names.")
    return {str(label): as_selector(method) for label, method in methods.items()}


@public
def simulate(
    scenarios: Scenario | Iterable[Scenario] | Mapping[str, Scenario],
    methods: Mapping[str, Method] | Iterable[str] | Method = "su",
    replicates: int = 1000,
    *,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Simulation:
    """Measure the error rates of selectors, all on the same simulated data sets.

    A data set with a constant response, or one that a method fails on, counts as selecting
    nothing, and is reported under `failed`.

    Args:
        scenarios: One `Scenario`, or a list or dict of them.
        methods: A dict from label to a name, a `selector(...)`, or your own function of
            (formula, data) that returns a result or the names of terms. Names alone will do.
        replicates: Data sets for each scenario.

    >>> scenario = ssd.Scenario(ssd.make_design(24, 30), active=3, size=2)
    >>> power = ssd.simulate(scenario, "su", seed=1).tidy()["power"].item()
    >>> 0.6 < power < 0.9
    True
    """
    check_count("replicates", replicates, 1, 10**7)
    cases = _labelled_scenarios(scenarios)
    selectors = _labelled_methods(methods)
    joined = tallies_of(cases, selectors, replicates, Run(seed, n_jobs, progress))
    cautions = []
    for method in selectors:
        errors = [
            error for (_, own), tally in joined.items() if own == method for error in tally.errors
        ]
        usable = sum(np.sum(~tally.constant) for (_, own), tally in joined.items() if own == method)
        if errors and len(errors) == usable:
            cautions.append(
                f"{method} failed on every data set, so its rates mean nothing. The first: "
                f"{errors[0]}"
            )
        elif errors:
            cautions.append(
                f"{method} failed on {len(errors):,} of {usable:,} data sets. The first: "
                f"{errors[0]}"
            )
    notes = {label: scenario.note for label, scenario in cases.items() if scenario.note}
    return announce(Simulation(tallies=joined, notes=notes, cautions=tuple(cautions)))
