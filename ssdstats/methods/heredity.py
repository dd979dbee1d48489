"""The `heredity=` option of the methods that know weak heredity as well as strong."""

from ssdstats.errors import check_choice


def heredity_name(heredity: str | bool) -> str:
    """True is strong heredity, as it is for the methods that take only True or False."""
    check_choice("heredity", heredity, ("weak", "strong", "none", True, False))
    if isinstance(heredity, str):
        return heredity
    return "strong" if heredity else "none"
