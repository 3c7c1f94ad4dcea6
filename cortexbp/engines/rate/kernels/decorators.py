"""Names for what kernels pass around, and the decorators for their parts."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from cortexbp._util.compiling import INTERNAL, NO_ALLOCATION, Function

Number = Any  # a float, Lanes or Extended
Real = Any  # a float or Lanes: one plain float for each lane
Pointer = Any  # see `pointers`


def implement(function: Any, choose: Callable[..., Any], inlined: bool = True) -> None:
    """In kernels, `function` stands for whatever `choose` returns for the types of its arguments."""
    overload(function, strict=False, jit_options={**NO_ALLOCATION, **INTERNAL, "forceinline": inlined})(choose)


def routine(function: Function) -> Function:
    """Make a function callable from kernels, as one shared copy."""
    implement(function, lambda *_: function, inlined=False)
    return function


def inline(function: Function) -> Function:
    """Make a function callable from kernels, copied into each caller."""
    implement(function, lambda *_: function)
    return function
