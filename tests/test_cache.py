"""The cache of compiled code, in a copy of the package that a test may upgrade or damage."""

import os
import shutil
from itertools import product
from pathlib import Path

import pytest
from support import python

import ssdstats as ssd


def add_kernels(package, suffix):
    (package / "kernels" / f"callee{suffix}.py").write_text(
        "from ssdstats.kernels.compiler import helper, leaf\n@leaf\ndef innermost(): return 1\n"
        "@helper\ndef inner(): return innermost()\n"
    )
    (package / "kernels" / f"caller{suffix}.py").write_text(
        f"from ssdstats.kernels.callee{suffix} import inner\n"
        "from ssdstats.kernels.compiler import leaf\n@leaf\ndef outer(): return inner()\n"
    )


@pytest.fixture
def install(tmp_path):
    package = tmp_path / "ssdstats"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(ssd.__file__).parent, package, ignore=ignore)
    add_kernels(package, "")
    # A file where a cache folder should be stops root too, which permissions would not.
    (package / "kernels" / "__pycache__").touch()
    return package


def run_in(install, home, script):
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    environment.pop("NUMBA_CACHE_DIR", None)
    return python(script, cwd=install.parent, env=environment)


def call_kernel(install, home):
    """What the kernel returns in a new process, and whether it had to be compiled."""
    run = run_in(install, home, "from ssdstats.kernels.caller import outer; print(outer())")
    return int(run.stdout), "compiling" in run.stderr


def test_a_read_only_install_runs_the_new_code_after_an_upgrade(install, tmp_path):
    home = tmp_path / "home"
    assert call_kernel(install, home) == (1, True)
    assert call_kernel(install, home) == (1, False)
    callee = install / "kernels" / "callee.py"
    callee.write_text(callee.read_text().replace("return 1", "return 2"))
    assert call_kernel(install, home) == (2, True)


CALL_EACH = """
from pkgutil import resolve_name
for k in range({count}):
    outer = resolve_name(f"ssdstats.kernels.caller{{k}}:outer")
    innermost = resolve_name(f"ssdstats.kernels.callee{{k}}:innermost")
    print(outer(), bool(outer.stats.cache_misses or innermost.stats.cache_misses))
"""


def test_a_damaged_cache_file_is_replaced(install, tmp_path):
    """Each kind of damage has its own kernels, so that one process meets them all."""
    home = tmp_path / "home"
    cuts = [("nbi", 0), ("nbi", 40), ("nbc", 0), ("nbc", 500)]
    damages = list(product(["caller", "callee"], cuts))
    for k in range(len(damages)):
        add_kernels(install, k)
    script = CALL_EACH.format(count=len(damages))
    run_in(install, home, script)
    for k, (kernel, (suffix, kept_bytes)) in enumerate(damages):
        (damaged,) = home.rglob(f"{kernel}{k}.*.{suffix}")
        damaged.write_bytes(damaged.read_bytes()[:kept_bytes])
    for compiles in (True, False):
        assert run_in(install, home, script).stdout.splitlines() == [f"1 {compiles}"] * len(damages)


def test_a_caller_is_compiled_again_if_its_callee_has_another_name(install, tmp_path):
    home = tmp_path / "home"
    call_kernel(install, home)
    (caller,) = home.rglob("caller.*.nbc")
    caller.write_bytes(caller.read_bytes().replace(b"innermostB2v0", b"innermostB2v7"))
    assert call_kernel(install, home) == (1, True)


def test_a_kernel_that_allocates_loads_without_the_compiler():
    script = (
        "import sys, numpy as np; from ssdstats.numerics.regression import inverse_of;"
        " print(inverse_of(np.array([[4.0]])).item(), 'numba.np.arraymath' in sys.modules)"
    )
    python(script)
    assert python(script).stdout.split() == ["0.25", "False"]


def test_nowhere_to_write_a_cache(install):
    assert call_kernel(install, install / "kernels" / "__pycache__") == (1, True)


def test_without_the_compiler():
    script = (
        "import ssdstats as ssd; data = {'x': [0] * 10 + [1] * 10, 'y': [1] * 2 + [0] * 8"
        " + [1] * 6 + [0] * 4}; print(ssd.glm('y ~ x', data).coef['x'],"
        " ssd.penalized('y ~ x', data, lam=0).coef['x'], ssd.su_screen('y ~ x', data).chosen.size)"
    )
    run = python(script, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    log_odds_ratio = 1.791759469
    assert [*map(float, run.stdout.split())] == pytest.approx([log_odds_ratio, log_odds_ratio, 1])
    assert not run.stderr
