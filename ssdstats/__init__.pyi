from .datasets.trauma import load_trauma as load_trauma
from .datasets.trauma import make_trauma as make_trauma
from .datasets.trauma import trauma_codebook as trauma_codebook
from .errors import SsdError as SsdError
from .errors import SsdWarning as SsdWarning
from .methods.best_subset import best_subset as best_subset
from .methods.chisq_screen import chisq_screen as chisq_screen
from .methods.cmim import cmim as cmim
from .methods.compare_screens import compare_screens as compare_screens
from .methods.fcbf import fcbf as fcbf
from .methods.glm import glm as glm
from .methods.penalized import penalized as penalized
from .methods.stepwise import stepwise as stepwise
from .methods.su_screen import su_screen as su_screen
from .workflows.compare import compare as compare
from .workflows.sequential import sequential_select as sequential_select

__version__: str
