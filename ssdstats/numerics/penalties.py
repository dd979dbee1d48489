"""The table of penalties. A new one is one entry."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.penalty import NEVER, Shape


@dataclass(frozen=True)
class Penalty:
    """A penalty whose derivative is piecewise linear in a term's size t.

    The derivative is `slope` * lam up to t = `bend` * lam, and falls to 0 at t = `flat` * lam.
    The ridge part adds `ridge` * lam * t. The defaults are the lasso's.
    """

    label: str
    slope: float = 1.0
    bend: float = NEVER
    flat: float = 2 * NEVER
    ridge: float = 0.0
    by_degree: bool = False  # whether a product of d variables gets sqrt(d) times the lam
    predicts: bool = False  # whether it is meant for that, and so is tuned by cross-validation
    l1_ratios: tuple[float, ...] = ()  # the mixes to choose among, if it is one; sparsest first

    @cached_property
    def shape(self) -> Shape:
        """Its numbers for the kernel."""
        return Shape(*map(float, (self.slope, self.bend, self.flat, self.ridge)))

    @property
    def concave(self) -> bool:
        return self.bend < NEVER

    @property
    def selects(self) -> bool:
        return self.slope > 0

    def mixed(self, l1_ratio: float) -> Penalty:
        """That share of the lasso, and the rest of ridge."""
        return replace(self, slope=float(l1_ratio), ridge=1.0 - l1_ratio)

    def factors(self, widths: Array, degrees: Array) -> Array:
        """Each term's multiple of lam, given its columns and the variables that it crosses."""
        return np.sqrt(widths * degrees if self.by_degree else widths)

    def derivative(self, lams: Array, sizes: Array) -> Array:
        falling = (self.flat * lams - sizes) / (self.flat - self.bend)
        return self.slope * np.clip(falling, 0.0, lams) + self.ridge * lams * sizes


PENALTIES = {
    "lasso": Penalty("LASSO"),
    "scad": Penalty("SCAD", bend=1.0, flat=3.7),
    "mcp": Penalty("MCP", bend=0.0, flat=3.0),
    "hard": Penalty("Hard", slope=2.0, bend=0.0, flat=1.0),
    "ridge": Penalty("Ridge", slope=0.0, ridge=1.0, predicts=True),
    "enet": Penalty("Elastic net", predicts=True, l1_ratios=(1.0, 0.5, 0.15, 0.04, 0.0)),
}
