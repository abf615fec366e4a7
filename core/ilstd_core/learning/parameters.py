"""Settings, translated for the kernels."""

import math
from typing import Any

from ilstd_core.kernels.state import MethodKind, Params, Selection, StepRule
from ilstd_core.methods import ILSTD, TD, Boltzmann, EpsilonGreedy, Schedule
from ilstd_core.settings import Settings


def params_of(settings: Settings) -> Params:
    """The kernels' view of `settings`."""
    method, half_life = settings.method, settings.half_life or math.inf
    own = _step(method.step) if isinstance(method, ILSTD | TD) else {}
    if isinstance(method, ILSTD):
        own |= {"updates": method.updates, "relative_cutoff": method.step == "auto"}
        own |= _selection(method.selection)
    return Params(
        kind=MethodKind[type(method).__name__].value,
        gamma=settings.gamma,
        lam=settings.lam,
        cutoff=settings.trace_cutoff,
        growth=2 ** (1 / half_life),
        half_life=half_life,
        guarded=method.refines,
        has_actions=settings.actions is not None,
        **own,
    )


def _step(rule: str | Schedule) -> dict[str, Any]:
    if isinstance(rule, str):
        return {"step_rule": StepRule[rule.upper()]}
    sizes = {"alpha0": rule.alpha0, "n0": rule.n0, "exponent": rule.exponent}
    return {"step_rule": StepRule[f"per_{rule.per or 'none'}".upper()], **sizes}


def _selection(rule: str | EpsilonGreedy | Boltzmann) -> dict[str, Any]:
    if isinstance(rule, str):
        return {"selection": Selection[rule.upper()]}
    kind = Selection.BOLTZMANN if isinstance(rule, Boltzmann) else Selection.EPSILON_GREEDY
    return {"selection": kind, **vars(rule)}
