"""Learn from a log, and score the predictions against what happened.

The log is read twice: `survey` finds what each column holds, and `rows` writes the chosen columns
to a spool on disk. Each later job is one pass over the spool: `episodes` forwards, `steps`
backwards, `learning` forwards, `returns` backwards and `scoring` forwards. So memory does not grow
with the log's length, and a bad file is refused before any of it is learnt.
"""

from ilstd.logs.pipeline import replay
from ilstd.logs.result import Result
from ilstd.logs.scoring import Errors

__all__ = ["Errors", "Result", "replay"]
