"""Settings, translated for the kernels."""

import math

from ilstd_core.kernels.state import MethodKind, Params, Selection, StepRule
from ilstd_core.settings import Settings

_ENUMERATIONS = {"kind": MethodKind, "selection": Selection, "step_rule": StepRule}


def params_of(settings: Settings) -> Params:
    """The kernels' view of `settings`."""
    given = {"relative_cutoff": False, **settings.method.parameters()}
    for name in given.keys() & _ENUMERATIONS:
        given[name] = _ENUMERATIONS[name][given[name].upper()].value
    return Params(
        gamma=settings.gamma,
        lam=settings.lam,
        cutoff=settings.trace_cutoff,
        growth=2 ** (1 / settings.half_life) if settings.half_life else 1.0,
        half_life=settings.half_life or math.inf,
        has_actions=settings.actions is not None,
        **given,
    )
