"""The backward pass that works out the return that followed each row."""

import math
from collections import defaultdict

from ilstd.logs.spool import FORECAST, Chunk, Role, Spool

# As in `stats()`, a return is realised when at most this share of it lies past a cut.
REMAINDER = 0.01


def realise(spool: Spool, unknown: int) -> None:
    """Set each row's `return`, or NaN where the log does not hold enough of it.

    Past a cut, the value predicted there stands in for the rest. A step with a ratio other than 1,
    or an action, is a cut too, since the rewards from there on are another policy's. The first
    `unknown` rows lose their predictions, since an earlier run had learnt them.
    """
    # By signal and lane: a return, and its share past a cut.
    ahead: dict[int, dict[int, tuple[float, float]]] = defaultdict(dict)
    for chunk in spool.chunks("Finding returns", edit=True, backwards=True):
        early = chunk["place"] < unknown
        for field in (*FORECAST, "margin"):
            chunk[field][early] = math.nan
        for signal in range(chunk["value"].shape[1]):
            chunk["return"][::-1, signal] = _returns(chunk[::-1], signal, ahead[signal])


def _returns(rows: Chunk, signal: int, ahead: dict[int, tuple[float, float]]) -> list[float]:
    follows = (
        (rows["role"] == Role.STEP)
        & (rows["rho"] == 1)
        & ("policy" not in (rows.dtype.names or ()))
    )
    numbers = rows["discount"], rows["reward"][:, signal], rows["value"][:, signal]
    columns = (each.tolist() for each in (rows["lane"], follows, rows["terminates"], *numbers))
    returns = []
    for lane, goes_on, terminates, gamma, reward, value in zip(*columns, strict=True):
        if not goes_on:
            total, unseen = value, 1.0
        elif terminates:
            total, unseen = reward, 0.0
        else:
            total, unseen = ahead[lane]
            total, unseen = reward + gamma * total, gamma * unseen
        ahead[lane] = total, unseen
        returns.append(total if unseen < REMAINDER else math.nan)
    return returns
