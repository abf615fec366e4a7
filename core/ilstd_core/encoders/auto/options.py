"""What an `Auto` was given, and what follows from that. It is all that its coder knows of it."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.base import Encoder
from ilstd_core.errors import InvalidInput

# Each of these adds features, and so time: the columns that are read, those of them that have
# trends, and the combinations of labels. Past the first two, the most telling columns are taken.
MAX_LINEAR, MAX_TRENDED, MAX_COMBINATIONS = 512, 32, 1024
TREND_ROWS = (3, 12, 48)
"""A trend is a column less its moving average over about this many rows."""


@dataclass(frozen=True, init=False, repr=False)
class Options(Encoder):
    """See `Auto`."""

    columns: int | tuple[str, ...] | None
    categories: tuple[int | str, ...]
    history: bool
    size: int = 256
    fitted: bytes = b""
    clock: int | str | None = None

    @property
    def feature_count(self) -> int:
        """How many features there may be."""
        trends = self.history * MAX_TRENDED * len(TREND_ROWS)
        return 1 + MAX_LINEAR + trends + self.size + MAX_LABELS + MAX_COMBINATIONS

    @property
    def width(self) -> int:
        """0, since its inputs are raw observations, whose columns are the schema's concern."""
        return 0

    @cached_property
    def schema(self) -> Schema:
        """What is known of the columns before any transition."""
        if self.fitted:
            try:
                return Schema.from_plain(json.loads(self.fitted.partition(b"\n")[0]))
            except (AttributeError, ValueError, KeyError, TypeError, RecursionError) as error:
                raise InvalidInput(f"fitted is not the state of a frozen Auto: {error}") from None
        if isinstance(self.columns, tuple):
            return Schema(len(self.columns), self.columns, self.categories, clock=self.clock)
        return Schema(self.columns or 0, (), self.categories, clock=self.clock)

    @property
    def fitted_features(self) -> bytes:
        """What `frozen_at` was given about the features."""
        return self.fitted.partition(b"\n")[2]

    def frozen_at(self, schema: Schema, fitted_features: bytes) -> Self:
        """This encoder with its columns, labels and features fixed."""
        plain = json.dumps(replace(schema, frozen=True).to_plain(), ensure_ascii=False)
        fitted = plain.encode() + b"\n" + fitted_features
        at = schema.clock
        clock = schema.names[at] if isinstance(at, int) and schema.names else at
        return replace(self, columns=schema.names or schema.width, fitted=fitted, clock=clock)
