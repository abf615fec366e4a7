"""The methods that an `Evaluator` shares with a `Writer` and with a `Session`."""

from ilstd.interface.adding import AddingMixin
from ilstd.interface.queries import QueryMixin

__all__ = ["AddingMixin", "QueryMixin"]
