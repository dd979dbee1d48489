"""Find the few factors that matter among many, above all with a yes/no outcome."""

import lazy_loader

from ssdstats.forking import watch_forks

__version__ = "0.1.0"

# The public names are listed once, in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

watch_forks()
