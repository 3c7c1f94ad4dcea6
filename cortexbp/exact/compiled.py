"""Decorators for this engine's kernels. None of them allocates, so arrays need no reference counts."""

from cortexbp._util.compiling import Function, helper, kernel


def entry(function: Function) -> Function:
    return kernel(function, _nrt=False)


def called(function: Function) -> Function:
    return helper(function, _nrt=False)


def inlined(function: Function) -> Function:
    return helper(function, _nrt=False, forceinline=True)


def reordered(function: Function) -> Function:
    """Its sums may be taken in any order, which lets the compiler vectorise them."""
    return helper(function, _nrt=False, fastmath={"reassoc", "nnan", "nsz"})
