"""From a dataset and a policy to an estimate, in one call."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

import ilstd
from ilstd import policies
from ilstd.logs.datasets import Dataset, Piece, read
from ilstd.policies import Policy
from ilstd_core.data.actions import Actions, ratios_of
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, Estimate, checked_level


def evaluate(
    data: Any,
    policy: Policy | None = None,
    *,
    gamma: float,
    level: float = DEFAULT_LEVEL,
    episodes: Any = None,
    steps: Any = None,
    progress: bool | Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Estimate:
    """What a policy would earn from where the data's episodes start, though another one acted.

    The data is read in pieces, so it need not fit in memory.

    Args:
        data: A Minari dataset, or D4RL's columns in a mapping, an HDF5 file or an .npz file:
            `observations`, `actions`, `rewards`, `terminals`, and optionally `timeouts` and
            `next_observations`. With discrete actions it may add `action_probabilities`: the
            acting policy's, of each action taken.
        policy: Maps a batch of observations to a row of probabilities, or one action, for each.
            Without it, the policy that acted is evaluated.
        gamma: The discount.
        level: How often such intervals should cover, between 0 and 1.
        episodes: Each row's episode, or the name of that column. By default it is `episodes`.
        steps: Likewise, each row's count of steps. With both, the rows may be in any order.
        progress: Whether to count the steps on standard error, which by default is done on a
            terminal. Or a function, which is told the steps so far and the steps in all.
        **settings: Those of `Evaluator`. By default `actions` is taken from the data.
    """
    with read(data, acts=policy is not None, episodes=episodes, steps=steps) as source:
        return _evaluate(source, policy, gamma, checked_level(level), progress, settings)


def _evaluate(
    source: Dataset,
    policy: Policy | None,
    gamma: float,
    level: float,
    progress: bool | Callable[[int, int], None] | None,
    settings: dict[str, Any],
) -> Estimate:
    if policy is None:
        settings.pop("actions", None)
    else:
        policies.check_callable(policy)
    asked = ((p, policy and policies.ask(policy, p.observations)) for p in source.pieces())
    first = next(asked)
    if first[1] is not None and settings.get("actions") is None:
        settings["actions"] = source.actions(first[1])
    evaluator, done = ilstd.Evaluator(gamma=gamma, **settings), 0
    with _reporting(progress) as report:
        for piece, answer in itertools.chain([first], asked):
            with _naming_rows(piece):
                given = piece.columns
                if answer is not None:
                    given = given | _choices(source, piece, answer, evaluator.settings.actions)
                for name, rows in (("phi", piece.now), ("next_phi", piece.then)):
                    given[name] = source.states(piece.observations, rows, evaluator.settings)
                evaluator.add_batch(**given)
            report(done := done + piece.now.size, source.steps)
    estimate = evaluator.policy_value(level)
    return estimate if policy else replace(estimate, effective_share=1.0)


def _choices(
    source: Dataset, piece: Piece, answer: NDArray[Any], actions: Actions
) -> dict[str, NDArray[Any]]:
    """The keywords that say what the evaluated policy does."""
    rows = policies.one_row_each(answer, piece.size, actions)
    rows = rows - source.first_action if rows.shape[1] == 1 else rows
    given = {"policy": rows[piece.now], "next_policy": rows[piece.then]}
    if piece.probabilities is not None:
        taken = piece.columns["action"]
        given["ratio"] = ratios_of(taken, given["policy"], piece.probabilities, actions)
    return given


@contextmanager
def _naming_rows(piece: Piece) -> Iterator[None]:
    """Have an error name the dataset's row, not the piece's."""
    try:
        yield
    except InvalidInput as error:
        named = re.sub(r"^row (\d+)", lambda found: piece.where(int(found[1])), str(error))
        raise type(error)(named) from None


@contextmanager
def _reporting(
    progress: bool | Callable[[int, int], None] | None,
) -> Iterator[Callable[[int, int], None]]:
    if callable(progress):
        yield progress
        return
    shown, last = sys.stderr.isatty() if progress is None else progress, -1

    def show(done: int, total: int) -> None:
        nonlocal last
        if shown and last != (last := 100 * done // total):
            print(f"\rEvaluating: {last}% of {total:,} steps", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if last >= 0:
            print(file=sys.stderr)
