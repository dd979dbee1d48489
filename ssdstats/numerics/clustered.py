"""Design-based errors, from the scores of independent blocks: clusters, or weighted rows."""

from dataclasses import dataclass

import numpy as np

from ssdstats.arrays import Array
from ssdstats.numerics.covariance import DESIGN_BASED, Covariance
from ssdstats.numerics.regression import Regression
from ssdstats.numerics.scores import RowParts
from ssdstats.rows.units import Blocks

_MOST_ORDERS = 30  # of the series that undoes leverage
_SERIES_TOLERANCE = 1e-3
_LEAST_DF = 0.5  # With less, the fit has left nothing of a contrast's variance to be seen.
_MANY_BLOCKS = 50  # beyond twice the columns; then their leverage is slight
_TINY = 1e-300


def _from_influence(influence: Array, blocks: Blocks) -> Array:
    return (influence * blocks.repeats) @ influence.T


def design_covariance(regression: Regression, bread: Array, parts: RowParts) -> Covariance:
    """As R gives it: that of svyglm, or for clusters alone that of vcovCL."""
    observations = regression.observations
    blocks = observations.blocks
    count = max(blocks.size, 2)
    influence = bread @ blocks.sums(parts.scores)
    influence -= (influence @ blocks.repeats / count)[:, None]  # It is 0 only without a penalty.
    factor = count / (count - 1)
    residual_df = regression.residual_df(len(bread))
    if regression.family.least_squares and observations.sampling_weight is None:
        factor *= (regression.n - 1) / max(residual_df, 1)
    df = residual_df if observations.cluster is None else count - 1
    return Covariance(factor * _from_influence(influence, blocks), DESIGN_BASED, df)


def _without_leverage(bread: Array, parts: RowParts, blocks: Blocks, power: float) -> Array:
    """Each block's influence, as large as it was before the fit moved toward that block.

    A score is multiplied by (I - H_block H^-1)^(-power), whose binomial series needs no matrix
    for any block. A half gives the CR2 of Bell and McCaffrey (2002), which is unbiased for a linear
    model. Others need more, and get the 1 of Mancl and DeRouen (2001).
    """
    order = bread @ blocks.sums(parts.scores)
    influence = order.copy()
    for k in range(1, _MOST_ORDERS):
        along_roots = np.einsum("ji,ji->i", parts.roots, blocks.to_rows(order))
        order = bread @ blocks.sums(parts.roots * along_roots) * ((k - 1 + power) / k)
        influence += order
        if (np.sum(order**2, axis=1) <= _SERIES_TOLERANCE**2 * np.sum(influence**2, axis=1)).all():
            break
    return influence


@dataclass(frozen=True, eq=False, kw_only=True)
class SmallSampleCovariance(Covariance):
    """It holds rows, so no fitted model may keep it."""

    blocks: Blocks
    influence: Array  # (columns, blocks)
    bread: Array
    roots: Array  # as in RowParts

    @classmethod
    def of(cls, regression: Regression, bread: Array, parts: RowParts) -> SmallSampleCovariance:
        blocks = regression.observations.blocks
        influence = _without_leverage(
            bread, parts, blocks, 0.5 if regression.family.least_squares else 1
        )
        return cls(
            matrix=_from_influence(influence, blocks),
            kind=DESIGN_BASED,
            blocks=blocks,
            influence=influence,
            bread=bread,
            roots=parts.roots,
        )

    def _complete_df(self, contrasts: Array) -> Array:
        """Satterthwaite's: few if a few blocks hold a contrast's information or its variance."""
        unevenness = 1 / self._effective_blocks((contrasts @ self.influence) ** 2)
        by_variance = 2 / np.maximum(unevenness - 1 / self.blocks.size, _TINY)

        along_roots = contrasts @ self.bread @ self.roots
        information = self.blocks.sums(along_roots**2)
        holders = np.minimum(self._effective_blocks(information), self.blocks.size)
        df = holders - 1
        for k in np.flatnonzero(holders < _MANY_BLOCKS + 2 * len(self.bread)):
            gradients = self.blocks.sums(self.roots * along_roots[k])
            absorbed = np.sum(gradients * (self.bread @ gradients), axis=0) @ self.blocks.repeats
            leverage = absorbed / (information[k] @ self.blocks.repeats + _TINY)
            df[k] = holders[k] * (1 - leverage)
        return np.where(df < _LEAST_DF, np.nan, np.minimum(df, by_variance))

    def _effective_blocks(self, amounts: Array) -> Array:
        """For each row of amounts, the number of equal blocks that would be as concentrated."""
        repeats = self.blocks.repeats
        shares = amounts / (amounts @ repeats + _TINY)[:, None]
        return 1 / (shares**2 @ repeats + _TINY)
