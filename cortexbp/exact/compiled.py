"""Decorators for the parts of a `bare_kernel`. They allocate nothing, so their arrays need no reference counts."""

from cortexbp._util.compiling import NO_ALLOCATION, Function, helper


def called(function: Function) -> Function:
    """A function that only kernels call."""
    return helper(function, **NO_ALLOCATION)


def inlined(function: Function) -> Function:
    """A function that is copied into each kernel that calls it."""
    return helper(function, **NO_ALLOCATION, forceinline=True)


def reordered(function: Function) -> Function:
    """Its sums may be taken in any order, which lets the compiler vectorise them."""
    return helper(function, **NO_ALLOCATION, fastmath={"reassoc", "nnan", "nsz"})
