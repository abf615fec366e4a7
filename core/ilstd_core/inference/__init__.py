"""How far to trust an answer: intervals, warnings and off-policy influence."""
