"""What a replay gives back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ilstd.logs.loading import Log
from ilstd.logs.predictions import columns_of
from ilstd.logs.scoring import Errors
from ilstd.session import Session
from ilstd_core.estimates import Caveat, Estimate

if TYPE_CHECKING:
    from ilstd.evaluator import Evaluator


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """The predictions and scores of one replay, with what it assumed and left out."""

    learner: "Evaluator | Session" = field(repr=False)
    """What learnt. A session can be asked only while its client is open."""
    gamma: float
    """The discount, as given or as `horizon` made it."""
    rows: int
    """How many rows the log has."""
    steps: int
    """How many transitions they made."""
    skipped_steps: int
    """Transitions that were lost to empty cells, gaps in time or missing final observations."""
    episodes: dict[str, int]
    """How many episodes were "terminated", and how many "truncated"."""
    columns: tuple[str, ...]
    """The names of the observed columns."""
    left_out: dict[str, str]
    """Why each other column was left out, where `observe` was not given."""
    empty_cells: dict[str, int]
    """How many cells were empty or missing, for each column that has any."""
    ranges: dict[str, tuple[float, float]] = field(repr=False)
    """The least and greatest value of each observed column of numbers."""
    clipped: int
    """Transitions that had a wild value, or lay outside the ranges of existing tiles."""
    scores: dict[str, dict[str, Errors]]
    """For each predicted column or reward, the errors over "all" rows and "last_20_percent"."""
    policy_value: Estimate | None
    """With `reward` or `policy`, the policy's value once the whole log is learnt."""
    warnings: tuple[Caveat, ...]
    """The learner's reasons to distrust its answers, once the whole log is learnt."""
    notes: tuple[str, ...]
    """What was assumed or left out, and what looks wrong, in sentences."""
    _log: Log = field(repr=False)

    @cached_property
    def predictions(self) -> dict[str, NDArray[Any]]:
        """The columns of the file of predictions, which `pandas.DataFrame` takes as they are.

        They wait on disk until they are first asked for.
        """
        parts = [columns_of(self._log, chunk) for chunk in self._log.spool.chunks("Collecting")]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
