"""Matrix products inside kernels, by the BLAS that SciPy ships.

numba's own `np.dot` allocates and takes only whole arrays. These work in place, on any block of a
matrix whose rows are contiguous. Their Python bodies run only under NUMBA_DISABLE_JIT.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ssdstats.arrays import Array
from ssdstats.kernels.compiler import helper, in_kernels

# BLAS reads by columns, and so sees each matrix transposed.
_AS_IS, _TRANSPOSED, _UPPER, _LEFT = (np.uint8(ord(letter)) for letter in "NTUL")
_PRECISIONS = {types.float32: "s", types.float64: "d"}


def _fortran(name: str, library: str = "blas") -> Any:
    """A call that takes a tuple, and passes each member by reference.

    Its arrays decide between single and double precision.
    """
    # A named symbol, unlike an address, is still right when a later process loads the kernel.
    for letter in _PRECISIONS.values():
        address = get_cython_function_address(f"scipy.linalg.cython_{library}", letter + name)
        binding.add_symbol(f"ssdstats_{letter}{name}", address)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        (real,) = {kind.dtype for kind in signature.args[0] if isinstance(kind, types.Array)}
        pointers = []
        for kind, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, given[0]), strict=True
        ):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                wanted = real if isinstance(kind, types.Float) else kind
                pointer = cgutils.alloca_once_value(
                    builder, context.cast(builder, value, kind, wanted)
                )
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        routine = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        symbol = f"ssdstats_{_PRECISIONS[real]}{name}"
        builder.call(cgutils.get_or_insert_function(builder.module, routine, symbol), pointers)

    return intrinsic(lambda context, arguments: (types.void(arguments), generate))


_gemm = _fortran("gemm")
_syrk = _fortran("syrk")
_symv = _fortran("symv")
_trsm = _fortran("trsm")
_potri = _fortran("potri", "lapack")


@helper
def _pitch(matrix: Array) -> np.int32:
    return np.int32(max(matrix.strides[0] // matrix.itemsize, matrix.shape[1], 1))


def _by_gemm(out: Array, factor: float, left: Array, right: Array) -> None:
    shape = (np.int32(len(right)), np.int32(len(left)), np.int32(left.shape[1]))
    operands = (factor, right, _pitch(right), left, _pitch(left), 1.0, out, _pitch(out))
    _gemm((_TRANSPOSED, _AS_IS, *shape, *operands))


def _by_syrk(out: Array, factor: float, rows: Array) -> None:
    shape = (np.int32(len(rows)), np.int32(rows.shape[1]))
    _syrk((_UPPER, _TRANSPOSED, *shape, factor, rows, _pitch(rows), 1.0, out, _pitch(out)))


def _by_symv(out: Array, factor: float, matrix: Array, vector: Array) -> None:
    one = np.int32(1)
    _symv((_UPPER, np.int32(out.size), factor, matrix, _pitch(matrix), vector, one, 1.0, out, one))


def _by_trsm(factor: Array, rows: Array) -> None:
    shape = (np.int32(len(factor)), np.int32(len(rows)))
    operands = (1.0, factor, _pitch(factor), rows, _pitch(rows))
    _trsm((_LEFT, _UPPER, _TRANSPOSED, _AS_IS, *shape, *operands))


def _by_potri(factor: Array) -> None:
    _potri((_UPPER, np.int32(len(factor)), factor, _pitch(factor), np.int32(0)))


@in_kernels(_by_gemm)
def add_row_products(out: Array, factor: float, left: Array, right: Array) -> None:
    """To the leading block of `out`."""
    out[: len(left), : len(right)] += factor * left @ right.T


@in_kernels(_by_syrk)
def add_own_products(out: Array, factor: float, rows: Array) -> None:
    """To the lower triangle of the leading block of `out`."""
    out[: len(rows), : len(rows)] += factor * np.tril(rows @ rows.T)


@in_kernels(_by_symv)
def add_symmetric_product(out: Array, factor: float, matrix: Array, vector: Array) -> None:
    """Of the matrix's leading block."""
    out += factor * matrix[: out.size, : out.size] @ vector


@in_kernels(_by_trsm)
def solve_rows(factor: Array, rows: Array) -> None:
    """Overwrite each row with its solution under the lower triangle of `factor`."""
    for j in range(len(factor)):
        rows[:, j] = (rows[:, j] - rows[:, :j] @ factor[j, :j]) / factor[j, j]


@in_kernels(_by_potri)
def invert_from_factor(factor: Array) -> None:
    """Overwrite a Cholesky factor's lower triangle with that of its matrix's inverse."""
    half = np.linalg.inv(np.tril(factor))
    factor[:] = half.T @ half
