"""A replay, as passes over a spool of rows on disk: `steps`, `learning` and `scoring`.

So memory does not grow with the log's length, and a bad log is refused before any of it is learnt.
"""
