"""Decorators for kernels that allocate nothing, and whose arrays therefore need no reference counts."""

from cortexbp._util.compiling import NO_ALLOCATION, Function, helper, kernel


def entry(function: Function) -> Function:
    """A kernel that Python calls."""
    return kernel(function, **NO_ALLOCATION)


def called(function: Function) -> Function:
    """A function that only kernels call."""
    return helper(function, **NO_ALLOCATION)


def inlined(function: Function) -> Function:
    """A function that is copied into each kernel that calls it."""
    return helper(function, **NO_ALLOCATION, forceinline=True)


def reordered(function: Function) -> Function:
    """Its sums may be taken in any order, which lets the compiler vectorise them."""
    return helper(function, **NO_ALLOCATION, fastmath={"reassoc", "nnan", "nsz"})
