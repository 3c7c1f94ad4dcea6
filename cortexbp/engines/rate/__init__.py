"""The rate back end: schedules, compiled kernels and their driver."""

from cortexbp.engines.rate.schedules import (
    Continuous,
    DoubleLoop,
    Inward,
    Order,
    Poisson,
    RandomOrder,
    Residual,
    Schedule,
    Sync,
    TwoPass,
)

__all__ = [
    "Continuous",
    "DoubleLoop",
    "Inward",
    "Order",
    "Poisson",
    "RandomOrder",
    "Residual",
    "Schedule",
    "Sync",
    "TwoPass",
]
