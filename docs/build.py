"""Runs the Python in the README, docs and vignettes, and writes their output and the API reference.

    python docs/build.py [page ...]     rewrite outputs, figures and docs/api.md

What a `python` block prints goes in the `text` block after it. An image after that is the figure
that the block drew. The tests call `built` and fail if a page is out of date.
"""

import contextlib
import inspect
import io
import re
import sys
import textwrap
import warnings
from pathlib import Path

import matplotlib
import polars as pl

import ssdstats as ssd
from ssdstats.report.model_result import ModelResult
from ssdstats.report.result import Result, Selection
from ssdstats.report.summary import Summary
from ssdstats.workflows.validation_result import Judgement

ROOT = Path(__file__).parent.parent
API = ROOT / "docs" / "api.md"
PAGES = sorted({ROOT / "README.md", API, *ROOT.glob("docs/*.md"), *ROOT.glob("vignettes/*.md")})
BLOCK = re.compile(
    r"(?P<code>```python\n(?P<source>(?:(?!```).*\n)*)```\n)(?:\n```text\n(?:(?!```).*\n)*```\n)?"
    r"(?P<image>\n!\[.*\]\((?P<figure>.*)\)\n)?"
)
TABLE_STYLE = {
    "tbl_formatting": "NOTHING",
    "tbl_hide_dataframe_shape": True,
    "tbl_hide_column_data_types": True,
    "tbl_hide_dtype_separator": True,
    "float_precision": 3,
    "tbl_rows": 40,
    "tbl_cols": 20,
    "tbl_width_chars": 110,
    "fmt_str_lengths": 60,
    "tbl_cell_numeric_alignment": "RIGHT",
}
SECTIONS = {
    "Screen": "su_screen chisq_screen compare_screens fcbf cmim bayes_screen",
    "Fit": "glm penalized best_subset stepwise dantzig load_model",
    "Select": "sequential_select ssd_select draw_plans stability_select",
    "Judge a result": "compare validate infer",
    "Design": "list_designs load_design make_design evaluate_design runs_needed follow_up",
    "Simulate": "simulate Scenario selector paper_scenarios paper_error_rates",
    "Data": "load_trauma make_trauma trauma_codebook",
    "Errors": "SsdError SsdWarning",
}
API_OPENING = """\
# API reference

Generated from the docstrings by `python docs/build.py`. Examples assume `import ssdstats as ssd`
and `import polars as pl`. The options that most functions share (`family`, `event`, `keep`,
`weights`, `sampling_weights`, `cluster`, `dispersion`, `missing`, `seed`, `n_jobs`, `progress`)
are in [Input](input.md#shared-options).
"""


def executed(page, save_figures):
    matplotlib.use("Agg")
    from matplotlib import pyplot

    names = {"__name__": "__main__"}

    def run(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block["source"], page.name, "exec"), names)
        if block["figure"]:
            assert pyplot.get_fignums(), f"{page.name}: nothing was drawn for {block['figure']}"
            pyplot.savefig(page.parent / block["figure"] if save_figures else io.BytesIO(), dpi=90)
        pyplot.close("all")
        output = "\n".join(line.rstrip() for line in printed.getvalue().splitlines()).strip("\n")
        return (
            block["code"]
            + (f"\n```text\n{output}\n```\n" if output else "")
            + (block["image"] or "")
        )

    with pl.Config(**TABLE_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", ssd.SsdWarning)
        return BLOCK.sub(run, page.read_text(encoding="utf-8"))


def call_form(name, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return name + str(inspect.Signature(bare))


def members(kind):
    for name, member in vars(kind).items():
        documented = inspect.isfunction(member) or hasattr(member, "__get__")
        if documented and not name.startswith("_") and member.__doc__:
            form = call_form(name, member) if inspect.isfunction(member) else name
            yield textwrap.fill(
                f"- `{form}`: {' '.join(member.__doc__.split())}", 100, subsequent_indent="  "
            )


def entry(name):
    thing = getattr(ssd, name)
    prose, _, example = inspect.getdoc(thing).partition(">>> ")
    prose = re.sub(r"^    (\w+):", r"- `\1`:", prose.replace("Args:\n", ""), flags=re.M).replace(
        "\n        ", "\n  "
    )
    yield f"### {name}"
    if example:
        yield f"```\n{textwrap.fill(call_form(name, thing), 100, subsequent_indent='    ')}\n```"
    yield prose.strip()
    if example:
        yield f"```pycon\n>>> {example}\n```"


def api_reference():
    def leaves(base):
        return [leaf for sub in base.__subclasses__() for leaf in leaves(sub) or [sub]]

    parts = [API_OPENING.strip()]
    for section, names in SECTIONS.items():
        parts += [f"## {section}", *(part for name in names.split() for part in entry(name))]
    parts.append("## Results")
    ours = [kind for kind in leaves(Result) if kind.__module__.startswith("ssdstats.")]
    for kind in (
        Result,
        Summary,
        Selection,
        ModelResult,
        Judgement,
        *sorted(ours, key=lambda kind: kind.__name__),
    ):
        base = next(
            (
                f"A `{b.__name__}`. "
                for b in kind.__mro__[1:]
                if b in (Judgement, ModelResult, Selection, Result)
            ),
            "",
        )
        parts += [
            f"### {kind.__name__}",
            textwrap.fill(base + " ".join(kind.__doc__.split()), 100),
            "\n".join(members(kind)),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def built(page, save_figures=False):
    """What the page should hold."""
    return api_reference() if page == API else executed(page, save_figures)


if __name__ == "__main__":
    for page in PAGES:
        if page.stem in sys.argv[1:] or not sys.argv[1:]:
            page.write_text(built(page, save_figures=True), encoding="utf-8")
