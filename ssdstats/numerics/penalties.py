"""The table of penalties. A new one is one entry."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.kernels.penalty import NEVER, Shape
from ssdstats.lazy import cached_property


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

    @cached_property
    def shape(self) -> Shape:
        """Its numbers for the kernel."""
        return Shape(*map(float, (self.slope, self.bend, self.flat, self.ridge)))

    @property
    def concave(self) -> bool:
        return self.bend < NEVER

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
}
