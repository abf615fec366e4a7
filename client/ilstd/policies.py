"""Asking a user's policy what it does."""

from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ilstd_core.data.actions import Actions, Continuous, policy_width
from ilstd_core.data.arrays import numeric_array
from ilstd_core.errors import InvalidInput

Policy: TypeAlias = Callable[[Any], Any]
"""Maps a batch of observations to a row of probabilities, or one action, for each."""


def check_callable(policy: object) -> None:
    """Refuse a policy that is no function, such as a whole model."""
    if not callable(policy):
        raise InvalidInput(
            f"policy must be a function of a batch of observations, not {type(policy).__name__}"
        )


def ask(policy: Policy, observations: Any) -> NDArray[Any]:
    """The policy's answer as an array."""
    answer = policy(observations)
    if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None:
        raise InvalidInput("the policy returned a pair: return only its first part, the actions")
    return numeric_array("what the policy returned", answer)


def one_row_each(answer: NDArray[Any], count: int, actions: Actions) -> NDArray[Any]:
    """An answer for `count` observations, in two dimensions. Its values are not judged."""
    width, continuous = policy_width(actions), isinstance(actions, Continuous)
    sizes = (width,) if continuous else (width, 1)
    if answer.shape[:1] != (count,) or answer.size not in (count * size for size in sizes):
        wanted = "" if continuous else f" for probabilities or ({count},) for actions"
        raise InvalidInput(
            f"row 0: the policy returned shape {answer.shape} for {count} observations, not "
            f"({count}, {width}){wanted}"
        )
    return answer.reshape(count, -1)
