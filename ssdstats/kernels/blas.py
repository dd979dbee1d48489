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
_AS_IS, _TRANSPOSED, _UPPER = (np.uint8(ord(letter)) for letter in "NTU")


def _fortran(name: str, library: str = "blas") -> Any:
    """A call that takes a tuple, and passes each member by reference."""
    # A named symbol, unlike an address, is still right when a later process loads the kernel.
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    binding.add_symbol(f"ssdstats_{name}", address)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        pointers = []
        for kind, value in zip(
            signature.args[0], cgutils.unpack_tuple(builder, given[0]), strict=True
        ):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        routine = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        symbol = cgutils.get_or_insert_function(builder.module, routine, f"ssdstats_{name}")
        builder.call(symbol, pointers)

    return intrinsic(lambda context, arguments: (types.void(arguments), generate))


_dgemm = _fortran("dgemm")
_dsyrk = _fortran("dsyrk")
_dsymv = _fortran("dsymv")
_dpotri = _fortran("dpotri", "lapack")


@helper
def _pitch(matrix: Array) -> np.int32:
    return np.int32(max(matrix.strides[0] // 8, matrix.shape[1], 1))


def _by_dgemm(out: Array, factor: float, left: Array, right: Array) -> None:
    shape = (np.int32(len(right)), np.int32(len(left)), np.int32(left.shape[1]))
    operands = (factor, right, _pitch(right), left, _pitch(left), 1.0, out, _pitch(out))
    _dgemm((_TRANSPOSED, _AS_IS, *shape, *operands))


def _by_dsyrk(out: Array, factor: float, rows: Array) -> None:
    shape = (np.int32(len(rows)), np.int32(rows.shape[1]))
    _dsyrk((_UPPER, _TRANSPOSED, *shape, factor, rows, _pitch(rows), 1.0, out, _pitch(out)))


def _by_dsymv(out: Array, factor: float, matrix: Array, vector: Array) -> None:
    one = np.int32(1)
    _dsymv((_UPPER, np.int32(out.size), factor, matrix, _pitch(matrix), vector, one, 1.0, out, one))


def _by_dpotri(factor: Array) -> None:
    _dpotri((_UPPER, np.int32(len(factor)), factor, _pitch(factor), np.int32(0)))


@in_kernels(_by_dgemm)
def add_row_products(out: Array, factor: float, left: Array, right: Array) -> None:
    """To the leading block of `out`."""
    out[: len(left), : len(right)] += factor * left @ right.T


@in_kernels(_by_dsyrk)
def add_own_products(out: Array, factor: float, rows: Array) -> None:
    """To the lower triangle of the leading block of `out`."""
    out[: len(rows), : len(rows)] += factor * np.tril(rows @ rows.T)


@in_kernels(_by_dsymv)
def add_symmetric_product(out: Array, factor: float, matrix: Array, vector: Array) -> None:
    """Of the matrix's leading block."""
    out += factor * matrix[: out.size, : out.size] @ vector


@in_kernels(_by_dpotri)
def invert_from_factor(factor: Array) -> None:
    """Overwrite a Cholesky factor's lower triangle with that of its matrix's inverse."""
    half = np.linalg.inv(np.tril(factor))
    factor[:] = half.T @ half
