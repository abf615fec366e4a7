"""Settings, translated for the kernels."""

import math

from ilstd_core.kernels.state import MethodKind, Params, Selection, StepRule
from ilstd_core.settings import Settings

_ENUMERATIONS = {"kind": MethodKind, "selection": Selection, "step_rule": StepRule}


def params_of(settings: Settings) -> Params:
    """The kernels' view of `settings`."""
    given, half_life = settings.method.parameters(), settings.half_life or math.inf
    for name in given.keys() & _ENUMERATIONS:
        given[name] = _ENUMERATIONS[name][given[name].upper()].value
    return Params(
        gamma=settings.gamma,
        lam=settings.lam,
        cutoff=settings.trace_cutoff,
        growth=2 ** (1 / half_life),
        half_life=half_life,
        guarded=settings.method.refines,
        has_actions=settings.actions is not None,
        **given,
    )
