"""Measuring runs: their error, their responses, how they settle, and why."""

from cortexbp.analysis.belief_calibration import calibration
from cortexbp.analysis.comparison import Comparison, compare
from cortexbp.analysis.convergence_guarantee import guarantee
from cortexbp.analysis.exact_reference import Reference, reference
from cortexbp.analysis.fixed_point_search import fixed_points
from cortexbp.analysis.linear_stability import stability
from cortexbp.analysis.schedule_comparison import compare_schedules
from cortexbp.analysis.time_courses import decisions, free_energy, latency, settling, trial_average
from cortexbp.analysis.tuning_curves import contrast_curve, tuning_curve

__all__ = [
    "Comparison",
    "Reference",
    "calibration",
    "compare",
    "compare_schedules",
    "contrast_curve",
    "decisions",
    "fixed_points",
    "free_energy",
    "guarantee",
    "latency",
    "reference",
    "settling",
    "stability",
    "trial_average",
    "tuning_curve",
]
