"""Import this first, to hold every library to one thread."""

import os

for library in ("OPENBLAS_NUM", "OMP_NUM", "POLARS_MAX", "NUMBA_NUM"):
    os.environ[f"{library}_THREADS"] = "1"
