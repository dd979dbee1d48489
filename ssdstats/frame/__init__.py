"""From a formula and a table to a ModelFrame. The only layer that uses formulaic."""
