"""The backward pass that works out the return that followed each row."""

import math

from ilstd.logs.spool import Advance, Role, Spool

# As in `stats()`, a return is realised when at most this share of it lies past a cut.
REMAINDER = 0.01


def realise(spool: Spool, gamma: float, advance: Advance) -> None:
    """Set each row's `return`, or NaN where the log does not hold enough of it.

    Past a cut, the value predicted there stands in for the rest. A step with a ratio other than 1
    is a cut too, since the rewards from there on are another policy's.
    """
    ahead: dict[int, tuple[float, float]] = {}  # By lane: a return, and its share past a cut.
    step = Role.STEP.value
    for chunk in spool.edit(advance, backwards=True):
        rows = chunk[["lane", "role", "rho", "terminates", "reward", "value"]][::-1].tolist()
        returns = []
        for lane, role, rho, terminates, reward, value in rows:
            if role != step or rho != 1:
                total, unseen = value, 1.0
            elif terminates:
                total, unseen = reward, 0.0
            else:
                total, unseen = ahead[lane]
                total, unseen = reward + gamma * total, gamma * unseen
            ahead[lane] = total, unseen
            returns.append(total if unseen < REMAINDER else math.nan)
        chunk["return"] = returns[::-1]
