"""Learn from a log, and score the predictions against what happened.

`reading` takes any source to one DuckDB table, `columns` finds what each column is for, and
`episodes` checks the log's structure against its cells. `datasets` gives the episodes to the judges
of policies, and `replaying` to a learner.
"""

from ilstd.logs.replaying.pipeline import replay
from ilstd.logs.replaying.result import Result
from ilstd.logs.replaying.scoring import Errors

__all__ = ["Errors", "Result", "replay"]
