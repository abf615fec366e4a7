"""`Auto` at work in one learner."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from ilstd_core.data.batch import Batch
from ilstd_core.data.features import Floats, Indices, Rows
from ilstd_core.data.observations import MAX_LABELS, UNSEEN_LABEL, Observations
from ilstd_core.data.schema import Schema
from ilstd_core.encoders.auto import feature_map, fitting, following, rhythms, saving, scaling
from ilstd_core.encoders.auto.options import MAX_COMBINATIONS, MAX_LINEAR, Options
from ilstd_core.encoders.base import Coder, Extent, Layout, Piece
from ilstd_core.kernels.arrays import lengthened, total_bytes
from ilstd_core.kernels.bounds import Bounds
from ilstd_core.kernels.encoding import FeatureMap, Memory
from ilstd_core.kernels.observing import FOLLOWED

# The features are fitted to at most this many transitions, or fewer if they would hold this many
# cells. More gives better features, for more memory until then and a longer pause.
_MOST_KEPT, _MOST_KEPT_CELLS = 2**14, 2**21
# A fit is out of date once a column spans this many of the standard deviations that it had then,
# or has had this many outliers.
_OUTGROWN = 20.0
# `Scales.patience` where there are no bounds, and so no later fits to take a lasting jump in.
_PATIENCE = 16.0
# With fewer missing cells than this per step, the learner knows little of states that have one.
_RARELY_MISSING = 0.02
# The features in a piece, in all. Fewer stay in the cache, and more spread Python's cost.
_PIECE_ENTRIES = 2**17


class AutoCoder(Coder):
    """Turns observations into features, with one `FeatureMap` from each refit to the next."""

    fitted: FeatureMap
    bounds: Bounds
    _lanes: Memory

    def __init__(self, auto: Options) -> None:
        super().__init__(auto)
        self._auto, self._gamma, self._bounded = auto, 0.0, 0
        self._use(saving.from_bytes(auto) if auto.fitted else fitting.unfitted(auto, self.schema))

    @property
    def encoder(self) -> Options:
        """The encoder as fitted so far, frozen. Before any transition there is nothing to fix."""
        if self._auto.fitted or not self.schema.started:
            return self._auto
        return self._auto.frozen_at(self.schema, saving.to_bytes(self.fitted))

    @property
    def memory(self) -> int:
        """The bytes of the map and of the lanes' histories."""
        return total_bytes((self.fitted, self.bounds, self._lanes))

    def prepare(self, gamma: float, signals: int, *, bounded: bool) -> None:
        """A frozen encoder has no bounds, so that its sessions are linear and can be merged."""
        self._gamma, self._bounded = gamma, signals if bounded and not self._auto.fitted else 0
        self._use(self.fitted)

    def refitted(self, kept: Batch) -> Self | None:
        """Refit whenever the transitions have grown fourfold, or twofold if the data has moved."""
        scales = self.fitted.scales
        outgrown = (np.maximum(scales.high - scales.low, scales.outliers) > _OUTGROWN).any()
        is_last, is_between = 2 * len(kept) > self.last_refit, len(kept).bit_length() % 2 == 0
        if is_between and len(kept).bit_count() == 1 and not (is_last or outgrown):
            return None
        successor, gamma = copy.copy(self), self._gamma or float(np.median(kept.discounts))
        successor._use(*fitting.fit(self._auto, self.schema, kept, gamma, is_last=is_last))
        if not self._bounded:
            successor.fitted.scales.patience[:] = _PATIENCE
        return successor

    def layout(self) -> Layout:
        """Which features are linear, and which need history."""
        fitted, trends, units = self.fitted, self.fitted.trends, self.fitted.units
        nonlinear, historical = np.zeros((2, self.dense + MAX_LABELS + MAX_COMBINATIONS), np.bool_)
        nonlinear[units] = nonlinear[self.dense + MAX_LABELS :] = True
        historical[1:][trends], historical[units] = True, fitted.projection[trends].any(axis=0)
        follows = np.count_nonzero(fitted.reward_weights[:, 1:], axis=1) == 1
        rest = nonlinear, historical, 1 + fitted.drifting, fitted.reward_weights, follows
        return Layout(fitted.scales.rates.size > 0, *rest)

    def take(self, batch: Batch) -> Batch:
        """A session's first reward may name the column that it follows, for "same as now"."""
        is_first, batch = not self.schema.started, super().take(batch)
        if is_first and len(batch) and self._bounded:
            first = self._with_discounts(batch.part(0, 1))
            self.bounds = following.followed(first, np.take(first.cells, self.fitted.columns, 2))
        return batch

    def adopt(self, schema: Schema) -> None:
        """The first batch tells what columns there are."""
        was_started, self.schema = self.schema.started, schema
        if schema.started and not was_started:
            self._use(fitting.unfitted(self._auto, schema))

    def features(self, inputs: Rows) -> Rows:
        """The features of a query's observations."""
        return self._states(inputs, features=True)[0]

    def limits(self, inputs: Rows) -> Floats | None:
        """See `kernels.bounds`."""
        return self._states(inputs, features=False)[1] if self._bounded else None

    def predicted(self) -> tuple[str, ...]:
        """See `Coder`."""
        names, columns, bounds = self.schema.names, self.fitted.columns, self.bounds
        # Of two columns that have always read the same, either may be meant.
        ranges = np.transpose([self.fitted.scales.centre, self.fitted.scales.high])
        is_reading = (bounds.column >= 0) & (bounds.slope == 1) & (bounds.offset == 0)
        return tuple(
            names[columns[c]] if is_one and (ranges == ranges[c]).all(axis=1).sum() == 1 else ""
            for c, is_one in (zip(bounds.column, is_reading, strict=True) if names else ())
        )

    def outside(self, inputs: Rows, steps: int) -> NDArray[np.bool_] | None:
        """Which states have an unseen label, or an outlier or empty cell where those are rare."""
        if self._auto.fitted or not self.schema.started:
            return None  # A frozen encoder's range and labels are not this session's.
        asked, fitted = self.schema.match(cast(Observations, inputs)), self.fitted
        cells, scales, readings = asked.cells, fitted.scales, asked.cells[:, fitted.columns]
        outliers = np.isnan(scaling.standardised(scales, readings)) & ~np.isnan(readings)
        outliers &= (scales.gain > 0) & (scales.outliers < FOLLOWED)
        if self.missing < _RARELY_MISSING * steps and not asked.history:  # That would fill it in.
            outliers |= np.isnan(readings) & (scales.gain > 0)
        is_untimed = np.isnan(cells[:, fitted.clock]) if fitted.periods.size else False
        labels = cells[:, sorted(self.schema.label_columns)]
        return np.asarray(outliers.any(axis=1) | is_untimed | (labels == UNSEEN_LABEL).any(axis=1))

    def encoding_call(self, batch: Batch, lanes: NDArray[Any]) -> tuple[tuple[Any, ...], Piece]:
        """A call of `kernels.encoding.encode`."""
        state, labelled = (self.fitted, self.bounds, self._lanes), self.schema.labelled
        call, out = feature_map.encoding_call(state, labelled, self._with_discounts(batch), lanes)
        batch = replace(batch, phi=out.phi, next_phi=out.next_phi)
        return call, Piece(batch, encoded=out if self._bounded else None)

    def pieces(self, batch: Batch, lanes: Indices) -> Iterator[Piece]:
        """The batch, a few hundred rows at a time."""
        lanes, rows = np.broadcast_to(lanes, len(batch)), 1 + _PIECE_ENTRIES // self.dense
        for start in range(0, len(batch), rows):
            part = batch if len(batch) <= rows else batch.part(start, min(start + rows, len(batch)))
            yield from super().pieces(part, lanes[start:][:rows])

    def extent(self, batch: Batch, seen: int) -> Extent:
        """Allows for a refit, and for the labels that the batch brings."""
        phi, next_phi = cast("list[Observations]", [batch.phi, batch.next_phi])
        schema, width, dense = self.schema, phi.width, self.dense
        if not self._auto.fitted:
            waves = 2 * rhythms.MOST_PERIODS * ((schema.clock, phi.clock) != (None, None))
            dense = fitting.unfitted(self._auto, Schema(width)).units.stop
            dense += waves + self._auto.size
        given = len(phi.label_columns)
        labelled = max(len(schema.label_columns), len(schema.categories), given)
        indicators = len({*schema.labels, *phi.labels, *next_phi.labels})
        # Any whole number that comes bare in a column of labels may be a new one.
        indicators = min(indicators + 2 * len(batch) * (labelled - given), MAX_LABELS)
        if labelled >= width > 1:
            indicators += min(int(self.fitted.combined[0]) + 2 * len(batch), MAX_COMBINATIONS)
        longest, unseen = dense + labelled + 1, max(dense + indicators - seen, 0)
        projection = 8 * self._auto.size * min(width, MAX_LINEAR) if dense > seen else 0
        entries = longest * len(batch)
        return Extent(longest, entries, entries, unseen, projection, dense)

    def frozen(self) -> Self:
        """A coder for queries, which later batches leave as it is."""
        frozen = copy.copy(self)
        frozen._use(feature_map.copy_of(self.fitted), Bounds(*map(np.copy, self.bounds)))
        return frozen

    def add_lanes(self, total: int) -> None:
        """New lanes remember nothing."""
        self._lanes = Memory(*(lengthened(part, total) for part in self._lanes))

    def keep_lanes(self, kept: NDArray[np.bool_]) -> None:
        """Forget the other lanes' histories."""
        self._lanes = Memory(*(part[kept] for part in self._lanes))

    def capture(self) -> dict[str, Any]:
        """The map, unless the settings have it, the bounds, and the lanes' histories."""
        parts = dict(zip(("running", "history", "means"), self._lanes, strict=True))
        parts |= {f"bounds.{name}": part for name, part in self.bounds._asdict().items()}
        fitted = {} if self._auto.fitted else saving.to_arrays(self.fitted)
        return fitted | {name: part.copy() for name, part in parts.items()}

    def restore(self, state: Mapping[str, Any], lanes: int) -> None:
        """Reverse `capture`."""
        if not self._auto.fitted:
            fitted = saving.from_arrays(state, self._auto, self.schema)
            self._use(fitted, saving.bounds_from(state, self.bounds, fitted.columns.size))
        self._lanes = saving.memory_from(state, self._lanes, lanes)
        self.add_lanes(lanes)

    def _use(self, fitted: FeatureMap, bounds: Bounds | None = None) -> None:
        self.fitted, self._lanes = fitted, feature_map.new_memory(fitted, 0, self._bounded)
        self.bounds = bounds if bounds and self._bounded else following.new_bounds(self._bounded)
        most = 1 << (_MOST_KEPT_CELLS // max(self.schema.width, 1)).bit_length() - 1
        self.dense = fitted.units.stop
        self.last_refit = 0 if self._auto.fitted else min(_MOST_KEPT, most)

    def _states(self, inputs: Rows, *, features: bool) -> tuple[Rows, Floats]:
        asked = self.schema.match(cast(Observations, inputs))
        return feature_map.states(self.fitted, self.bounds, asked, features=features)

    def _with_discounts(self, batch: Batch) -> Batch:
        if batch.discounts.size:
            return batch
        return replace(batch, discounts=np.full(len(batch), self._gamma))
