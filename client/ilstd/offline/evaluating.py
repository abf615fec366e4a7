"""From a dataset and a policy to an estimate, in one call."""

import itertools
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

import ilstd
from ilstd import policies
from ilstd.offline.d4rl import Columns
from ilstd.offline.source import Piece, Source
from ilstd.policies import Policy
from ilstd_core.data.actions import Actions, ratios_of
from ilstd_core.data.arrays import if_imported
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import DEFAULT_LEVEL, Estimate, checked_level


def evaluate(
    data: Any,
    policy: Policy | None = None,
    *,
    gamma: float,
    level: float = DEFAULT_LEVEL,
    progress: bool | Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Estimate:
    """What a policy would earn from where the data's episodes start, though another one acted.

    The data is read in pieces, so it need not fit in memory.

    Args:
        data: A Minari dataset, or a mapping of D4RL's columns: `observations`, `actions`,
            `rewards`, `terminals`, `timeouts` and optionally `next_observations`. With discrete
            actions it may add `action_probabilities`: the acting policy's, of each action taken.
        policy: Maps a batch of observations to a row of probabilities, or one action, for each.
            Without it, the policy that acted is evaluated.
        gamma: The discount.
        level: How often such intervals should cover, between 0 and 1.
        progress: Whether to count the steps on standard error, which by default is done on a
            terminal. Or a function, which is told the steps so far and the steps in all.
        **settings: Those of `Evaluator`. By default `actions` is taken from the data.
    """
    level, source = checked_level(level), _open(data, acts=policy is not None)
    if policy is None:
        settings.pop("actions", None)
    else:
        policies.check_callable(policy)
    asked = ((p, policy and policies.ask(policy, p.observations)) for p in source.pieces())
    if (first := next(asked, None)) is None:
        raise InvalidInput("data has no transition: that takes two rows of an episode, or its end")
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
        if done != source.steps:
            report(source.steps, source.steps)
    estimate = evaluator.policy_value(level)
    return estimate if policy else replace(estimate, effective_share=1.0)


def _open(data: Any, *, acts: bool) -> Source:
    if isinstance(data, Mapping):
        return Columns(data, acts=acts)
    if isinstance(data, if_imported("minari", "MinariDataset") or ()):
        from ilstd.offline.minari import Episodes  # noqa: PLC0415 - it needs Gymnasium.

        return Episodes(data, acts=acts)
    raise InvalidInput(
        f"data must be a Minari dataset or a mapping of D4RL's columns, not {type(data).__name__}"
    )


def _choices(
    source: Source, piece: Piece, answer: NDArray[Any], actions: Actions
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
