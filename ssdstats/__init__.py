"""Find the few factors that matter among many, above all with a yes/no outcome."""

import types

from ssdstats import forking
from ssdstats.version import __version__ as __version__
lazy from ssdstats.datasets.trauma import load_trauma as load_trauma
lazy from ssdstats.datasets.trauma import make_trauma as make_trauma
lazy from ssdstats.datasets.trauma import trauma_codebook as trauma_codebook
lazy from ssdstats.designs.catalogue import list_designs as list_designs
lazy from ssdstats.designs.catalogue import load_design as load_design
lazy from ssdstats.designs.design import Design as Design
lazy from ssdstats.designs.evaluate import evaluate_design as evaluate_design
lazy from ssdstats.designs.make import make_design as make_design
lazy from ssdstats.errors import SsdError as SsdError
lazy from ssdstats.errors import SsdWarning as SsdWarning
lazy from ssdstats.methods.bayes_screen import bayes_screen as bayes_screen
lazy from ssdstats.methods.best_subset import best_subset as best_subset
lazy from ssdstats.methods.chisq_screen import chisq_screen as chisq_screen
lazy from ssdstats.methods.cmim import cmim as cmim
lazy from ssdstats.methods.compare_screens import compare_screens as compare_screens
lazy from ssdstats.methods.dantzig import dantzig as dantzig
lazy from ssdstats.methods.fcbf import fcbf as fcbf
lazy from ssdstats.methods.glm import glm as glm
lazy from ssdstats.methods.penalized import penalized as penalized
lazy from ssdstats.methods.stepwise import stepwise as stepwise
lazy from ssdstats.methods.su_screen import su_screen as su_screen
lazy from ssdstats.report.saved_model import load_model as load_model
lazy from ssdstats.simulation.paper import paper_error_rates as paper_error_rates
lazy from ssdstats.simulation.paper import paper_scenarios as paper_scenarios
lazy from ssdstats.simulation.run_size import runs_needed as runs_needed
lazy from ssdstats.simulation.runner import simulate as simulate
lazy from ssdstats.simulation.scenario import Scenario as Scenario
lazy from ssdstats.workflows.compare import compare as compare
lazy from ssdstats.workflows.follow_up import follow_up as follow_up
lazy from ssdstats.workflows.infer import infer as infer
lazy from ssdstats.workflows.plans import draw_plans as draw_plans
lazy from ssdstats.workflows.selectors import selector as selector
lazy from ssdstats.workflows.sequential import sequential_select as sequential_select
lazy from ssdstats.workflows.stability import stability_select as stability_select
lazy from ssdstats.workflows.subsample import ssd_select as ssd_select
lazy from ssdstats.workflows.validate import validate as validate

# The public names are those imported above. Listing them loads nothing.
__all__ = [
    name for name, own in globals().items() if name[0] != "_" and type(own) is not types.ModuleType
]

forking.watch_forks()
