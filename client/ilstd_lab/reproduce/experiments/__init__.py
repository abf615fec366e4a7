"""The experiments. Each is a function of a `Study` that yields its figures and tested claims."""

from ilstd_lab.reproduce.experiments import comparisons, control, variants

EXPERIMENTS = {
    "boyan": comparisons.boyan,
    "conference": comparisons.conference,
    "mountain-car": comparisons.mountain_car,
    "timing": comparisons.timing,
    "steepest": variants.steepest_descent,
    "traces": variants.traces,
    "selection": variants.selection,
    "batch": variants.batch,
    "control": control.control,
}
