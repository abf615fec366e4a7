"""Accuracy and speed, beside baselines that are measured in the same run."""
