"""The files in the project's data folder."""

from pathlib import Path

from ssdstats.forking import before_using_polars

_PACKAGE = Path(__file__).parent.parent


def bundled(name: str) -> Path:
    """A wheel carries the folder inside the package; a checkout has it at the top."""
    before_using_polars()
    inside = _PACKAGE / "_data"
    return (inside if inside.is_dir() else _PACKAGE.parent / "data") / name
