"""What the package assumes of its dependencies' private parts. An upgrade should fail here."""

import gc
import inspect
import sys
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core import caching, codegen, event

from ssdstats.kernels import compiler, linalg, linking, references


def test_numba_keeps_its_cache_where_we_replace_it():
    assert isinstance(numba.njit(lambda: 0)._cache, caching.NullCache)
    assert isinstance(linalg.cholesky._cache, caching.FunctionCache)
    assert caching.FunctionCache._impl_class is caching.CompileResultCacheImpl
    for method, parameters in [
        (caching.CacheImpl.get_filename_base, ["self", "fullname", "abiflags"]),
        (caching.Cache.load_overload, ["self", "sig", "target_context"]),
        (caching.Cache._load_overload, ["self", "sig", "target_context"]),
        (codegen.JITCodeLibrary.serialize_using_object_code, ["self"]),
        (caching.Cache.save_overload, ["self", "sig", "data"]),
        (caching.Cache.flush, ["self"]),
        (numba.core.compiler.Compiler._compile_bytecode, ["self"]),
    ]:
        assert list(inspect.signature(method).parameters) == parameters


def test_numba_compiles_a_helper_without_its_allocator():
    allocates = compiler.helper(lambda: np.empty(3).size)
    with pytest.raises(numba.core.errors.NumbaError, match="NRT"):
        numba.njit(lambda: allocates())()


def test_numba_announces_what_it_compiles():
    function = numba.njit(lambda: 0)
    with event.install_recorder("numba:compile") as recorder:
        function()
    assert recorder.buffer[0][1].data["dispatcher"].py_func is function.py_func


def test_the_garbage_collector_resumes_even_if_compiling_fails():
    with pytest.raises(numba.core.errors.NumbaError):
        linalg.cholesky("not", "a", "matrix")
    assert gc.isenabled()


def test_a_time_limit_does_not_run_while_kernels_compile(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(compiler, "time", clock)
    monkeypatch.setattr(compiler._COMPILING, "spent", 1.0)
    start = compiler.working_time()
    with event.trigger_event("numba:compile", data={"dispatcher": linalg.cholesky}):
        clock.now += 30
        with event.trigger_event("numba:compile", data={"dispatcher": linalg.dot}):
            clock.now += 5
        assert compiler.working_time() == start
    clock.now += 2
    assert compiler.working_time() == start + 2


def test_numba_builds_its_libraries_in_the_steps_that_we_replace():
    library = codegen.JITCodeLibrary
    finishing = inspect.getsource(library.finalize)
    for step in ("_linking_libraries", "_optimize_final_module", "_finalize_final_module"):
        assert step in finishing
    assert "_optimize_functions" in inspect.getsource(library.add_llvm_module)

    double = compiler.helper(lambda x: 2 * x)
    inner = numba.njit(lambda x: double(x) + 1, pipeline_class=linking.KernelCompiler)
    between = compiler.helper(lambda x: inner(x) * double(x))
    outer = numba.njit(lambda x: between(x), pipeline_class=linking.KernelCompiler)
    assert outer(3) == 42


@references.by_reference
class Inner(NamedTuple):
    values: np.ndarray
    factor: float


@references.by_reference
class Outer(NamedTuple):
    inner: Inner
    out: np.ndarray


def test_a_record_passed_by_reference_is_read_afresh_and_released():
    @compiler.helper
    def scale(inner, out):
        for i in range(out.size):
            out[i] = inner.factor * inner.values[i]

    @numba.njit(pipeline_class=linking.KernelCompiler)
    def run(outer):
        scale(outer.inner, outer.out)
        return outer.out[1:]

    values, out = np.arange(3.0), np.empty(3)
    run(Outer(Inner(values, 1.0), out))
    gc.collect()
    holders = sys.getrefcount(values), sys.getrefcount(out)
    for factor in (2.0, 3.0):
        assert run(Outer(Inner(values, factor), out)).tolist() == [factor, 2 * factor]
    assert (sys.getrefcount(values), sys.getrefcount(out)) == holders
