"""Judging policies from a log, and finding a better one."""

from ilstd.offline.evaluating import evaluate, rank
from ilstd.offline.improving import Improvement, improve
from ilstd.offline.pooling import Verdict
from ilstd.offline.ranking import Ranking

__all__ = ["Improvement", "Ranking", "Verdict", "evaluate", "improve", "rank"]
