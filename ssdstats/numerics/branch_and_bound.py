"""Runs the branch-and-bound kernel in short batches, on a queue of nodes shared by the workers."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import working_time
from ssdstats.kernels.passes import row_scratch
from ssdstats.kernels.ranking import FREE, IN, OUT, TIE, Best, fit_cost, record, width_cost
from ssdstats.kernels.subset import UNKNOWN, Stack, explore
from ssdstats.numerics.stepwise import Subsets, no_models
from ssdstats.parallel import Run

MOST_TERMS = 2000
_WIDEST = 200  # Nodes with more columns are split without a bound.
_BATCH = 6e8  # operations, about 50 ms
_QUEUE_BYTES = 4e7  # Beyond this, nodes are finished depth first and the queue stops growing.
_NODE_BYTES = 200  # besides its state
_COLD_FITS = 20  # A batch starts with one, and should last this many to repay it,
_LONGEST_BATCH = 8  # up to so many times the usual.


@dataclass(frozen=True, eq=False)
class Search:
    best: Best  # unused places have an infinite value
    gap: float  # how far the best could be above the optimum
    finished: bool
    nodes: int


class _Node(NamedTuple):
    """Sorts by its bound, and then by age."""

    bound: float  # on the criterion
    number: int
    lower: float  # bound on the loss
    state: bytes


class _Tree:
    """The open nodes and the best models so far."""

    def __init__(self, subsets: Subsets, top: int, time_limit: float) -> None:
        self.subsets = subsets
        self.terms = subsets.forced.size
        self.best = no_models(top, self.terms)
        self.deadline = working_time() + time_limit
        self.changed = threading.Condition()
        self.open: list[_Node] = []  # a heap, least bound first
        self.overflow: list[_Node] = []
        self.order = itertools.count()
        self.nodes = 0
        self.busy = 0
        self.least_failed = math.inf
        self.push(np.where(subsets.forced, IN, FREE).astype(np.int8), 0.0)

    def in_time(self) -> bool:
        return working_time() < self.deadline

    def push(self, state: Array, lower: float) -> None:
        space = self.subsets.space
        fixed = state == IN
        terms, columns = int(fixed.sum()), int(self.subsets.basis.widths[fixed].sum())
        cost = width_cost(space, terms, columns) + space.least_size_cost[terms]
        cost += space.surcharge[fixed].sum()
        bound = fit_cost(self.subsets.problem, lower) + cost
        node = _Node(bound, next(self.order), lower, state.tobytes())
        if len(self.open) * (self.terms + _NODE_BYTES) < _QUEUE_BYTES:
            heapq.heappush(self.open, node)
        else:
            self.overflow.append(node)

    def pop(self) -> _Node | None:
        """The next node that may hold a better model; None when none will come."""
        while self.in_time() or not self.nodes + self.busy:
            if self.overflow or self.open:
                node = self.overflow.pop() if self.overflow else heapq.heappop(self.open)
                if node.bound <= self.best.value[-1] + TIE:
                    return node
            elif self.busy:
                self.changed.wait(0.05)
            else:
                break
        return None

    def merge(self, found: Best) -> None:
        differs = (found.value != self.best.value) | (found.state != self.best.state).any(axis=1)
        for place in np.flatnonzero(differs & np.isfinite(found.value)):
            record(self.best, found.value[place], found.loss[place], found.state[place])

    def seed_thoroughly(self) -> None:
        """Try each local search, since the tighter the cutoff the smaller the tree."""
        if self.terms <= _WIDEST and not self.subsets.basis.regression.wide:
            for direction in ("both", "backward"):
                self.walk(np.ones(self.terms, bool), direction)
        self.walk(self.subsets.forced, "forward")
        self.walk(self.best.state[0].astype(bool), "swap")

    def walk(self, start: Array, direction: str) -> None:
        steps = list(self.subsets.walk(start, direction, self.best.value.size, self.in_time))
        if steps:
            self.merge(steps[-1])

    def walk_past_stalls(self) -> None:
        """Go on from the best model as stepwise selection would, so as to do no worse than it."""
        for step in self.subsets.steps(self.best.state[0].astype(bool), "both"):
            record(self.best, step.value, step.loss, step.state.astype(np.int8))
            if not self.in_time():
                return

    def work(self, batches: float, advance: Callable[[], object]) -> None:
        subsets = self.subsets
        stack = _new_stack(self.subsets)
        cold_fit = subsets.problem.y.size * len(stack.beta) ** 2
        budget = float(np.clip(_COLD_FITS * cold_fit, _BATCH, _LONGEST_BATCH * _BATCH))
        while batches > 0:
            with self.changed:
                if (node := self.pop()) is None:
                    return
                self.busy += 1
                best = Best(*(values.copy() for values in self.best))
            stack.lower[0] = node.lower
            stack.state[0] = np.frombuffer(node.state, np.int8)
            stack.width[0] = 1 + subsets.basis.widths[stack.state[0] != OUT].sum()
            stack.knowledge[0] = UNKNOWN
            depth, nodes, least_failed = explore(
                subsets.problem, subsets.space, stack, best, budget
            )
            with self.changed:
                self.merge(best)
                for level in range(depth + 1):
                    self.push(stack.state[level], stack.lower[level])
                self.nodes += max(nodes, 1)
                self.busy -= 1
                self.least_failed = min(self.least_failed, least_failed)
                self.changed.notify_all()
                advance()
            batches -= 1

    def least_open(self) -> float:
        return min([self.least_failed, *(node.bound for node in self.open[:1] + self.overflow)])

    def finished(self) -> bool:
        least = self.least_open()
        return least == math.inf or least > self.best.value[-1] + TIE


def _new_stack(subsets: Subsets) -> Stack:
    rows = subsets.problem.y.size
    depths = subsets.forced.size + 2
    # With as many columns as distinct rows the loss is nil, and bounds nothing.
    widths = min(subsets.basis.columns.size, _WIDEST, max(rows - 1, 1)) + 1
    return Stack(
        state=np.zeros((depths, depths - 2), np.int8),
        lower=np.zeros(depths),
        width=np.zeros(depths, np.int64),
        knowledge=np.zeros(depths, np.int64),
        estimate=np.zeros(depths),
        unchecked=np.zeros(depths, np.int64),
        formed_at=np.zeros(depths, np.int64),
        columns=np.zeros((widths, widths), np.int64),
        beta=np.zeros((widths, widths)),
        hessian=np.empty((widths, widths**2)),
        inverse=np.empty((widths, widths**2)),
        variance=np.empty((widths, rows)),
        rows=row_scratch(subsets.problem),
        score=np.empty(widths),
        importance=np.empty(subsets.forced.size),
    )


def search(subsets: Subsets, top: int, time_limit: float, run: Run) -> Search:
    """The `top` best models, proven so unless time runs out."""
    tree = _Tree(subsets, top, time_limit)
    last_tick = working_time()
    total = time_limit if time_limit < math.inf else None
    with run.bar("Best subset", total, bar_format="{l_bar}{bar}| {elapsed}") as tick:

        def advance() -> None:
            nonlocal last_tick
            now = working_time()
            tick(now - last_tick)
            last_tick = now

        tree.walk(subsets.forced, "both")
        if subsets.thorough and subsets.criterion.gamma:  # A crowded search is seldom finished.
            tree.walk_past_stalls()
        tree.work(2, advance)
        if not tree.finished():
            tree.seed_thoroughly()
            try:
                Run(0, run.n_jobs, progress=False).map(
                    lambda *_: tree.work(math.inf, advance),
                    range(run.workers),
                    "",
                    shared_memory=True,
                )
            finally:
                tree.deadline = 0.0  # After Ctrl-C the workers stop at the end of their batch.
    gap = float(tree.best.value[0] - tree.least_open())
    return Search(tree.best, gap if gap > TIE else 0.0, tree.finished(), tree.nodes)
