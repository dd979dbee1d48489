"""Two-level designs: constructions, criteria, search and the catalogue."""
