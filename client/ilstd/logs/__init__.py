"""Learn from a log, and score the predictions against what happened.

`reading` takes any source to one DuckDB table, and checks its episodes against its cells.
`datasets` gives those to the judges of policies. For a replay, `loading` writes the chosen columns
to a spool on disk, and each later job is one pass over that: `steps` backwards, `learning`
forwards, `returns` backwards and `scoring` forwards. So memory does not grow with the log's length,
and a bad file is refused before any of it is learnt.
"""

from ilstd.logs.pipeline import replay
from ilstd.logs.result import Result
from ilstd.logs.scoring import Errors

__all__ = ["Errors", "Result", "replay"]
