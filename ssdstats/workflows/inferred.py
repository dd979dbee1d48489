"""What either method of `infer` finds out about a frame's terms."""

from dataclasses import dataclass

from ssdstats.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Inferred:
    """NaN stands where the data give no figure."""

    figures: Array  # (4, columns): estimate, low and high end on the data's scale, and p-value
    term_p: Array  # of each term as a whole
    adjusted_p: Array  # the same, allowing for all the terms that are not kept
    frequency: Array | None = None  # the share of splits that chose each term
    failed: int = 0  # splits
    full_model: Array | None = None  # flags the terms that were adjusted for all the others
    trimmed: tuple[int, ...] = ()  # the terms that were tested without their far rows
    cautions: tuple[str, ...] = ()
