"""Evaluating a policy on a stored dataset: Minari's, or D4RL's columns."""

from ilstd.offline.evaluating import evaluate

__all__ = ["evaluate"]
