"""`Auto`'s value of an observation, as a graph.

It follows the core's `kernels.observing`, `encoding` and `limiting`, which give the reasons.
"""

import math
import warnings
from typing import Any

import numpy as np

from ilstd.exporting.graph import Graph, Tensor
from ilstd_core.data.observations import MAX_LABELS
from ilstd_core.encoders.auto.coder import AutoCoder
from ilstd_core.inference.value_function import ValueFunction
from ilstd_core.kernels import bounds, observing
from ilstd_core.kernels.limiting import HIGH, LOW

_OWN_NAMES = "observations", "clock", "trends", "value", "next_trends"
# What float32 may add to a standardised cell that passes through `trends`, as a share of its range.
_ROUNDING = 1e-6

# A column is warned of if float32 rounds it by this share of its spread: half the promised error.
_COARSE = 5e-4


class AutoGraph:
    """Adds the inputs and the nodes to a graph. Each row is a stream of its own."""

    def __init__(self, graph: Graph, function: ValueFunction, coder: AutoCoder) -> None:
        self._graph, self._function, self._coder = graph, function, coder
        self._map, self._scales, schema = coder.fitted, coder.fitted.scales, coder.schema
        self._names: list[Any] = list(schema.names or range(schema.width))
        numeric = [c for c in range(schema.width) if c not in {*schema.label_columns, schema.clock}]
        self.metadata: dict[str, Any] = {"columns": [self._names[c] for c in numeric]}

        errors = np.spacing(np.abs(self._scales.centre), dtype=np.float32) / 2 * self._scales.gain
        if coarse := [self._names[c] for c in self._map.columns[errors > _COARSE] if c in numeric]:
            warnings.warn(
                f"float32 is too coarse for the columns {coarse}, so the model's values will "
                "differ from the session's: subtract each one's offset before learning from it",
                stacklevel=3,
            )
        given = graph.input("observations", np.float32, ("rows", len(numeric))).cast()
        self._zero = (given < given).any(1).cast()  # A column with a 0 for each row.
        # A column that is constant, or has turned out to hold labels, is read as 0.
        read = zip(self._map.columns, self._scales.gain, strict=True)
        places = [numeric.index(c) + 1 if gain and c in numeric else 0 for c, gain in read]
        cells = graph.join(self._zero, given).columns(places)
        unknown = (~(abs(cells) < math.inf)).any(1)

        if self._scales.rates.size:
            linear, running, was_filled = self._after_trends(cells)
        else:
            linear, running, was_filled = self._standardised(cells), None, cells < cells
        if self._map.periods.size:
            linear = graph.join(linear, self._waves())
        features, indices = self._features(linear)

        def product(theta: Any) -> Tensor:
            weights = np.zeros((coder.encoder.feature_count, len(theta)))
            weights[function.index.features[: function.seen]] = theta[:, : function.seen].T
            return features @ weights[indices]

        value = product(function.theta)
        if running and function.memoryless is not None:
            value = running.choose(value, product(function.memoryless))
        self.value = unknown.choose(math.nan, self._limited(value, cells, was_filled))
        """By row and signal."""

    def _standardised(self, cells: Tensor) -> Tensor:
        scales, span = self._scales, np.maximum(self._scales.high - self._scales.low, 0.0)
        low, high = np.where(scales.gain > 0, [scales.low - span, scales.high + span], 0.0)
        return ((cells - scales.centre) * scales.gain).clip(low, high)

    def _is_outside(self, cells: Tensor, spans: int) -> Tensor:
        """Whether cells lie beyond their range, by more than so many of its `spans`."""
        scales, span = self._scales, self._scales.high - self._scales.low
        z = (cells - scales.centre) * scales.gain
        beyond: Tensor = (z < scales.low - spans * span) | (z > scales.high + spans * span)
        return beyond & ((scales.gain > 0) & ((span > 0) | (spans == 0)))

    def _was_filled(self, cells: Tensor, z: Tensor) -> Tensor:
        scales, slack = self._scales, _ROUNDING * (self._scales.high - self._scales.low)
        inside: Tensor = (z > scales.low - slack) & (z < scales.high + slack)
        is_jump = abs((cells - scales.centre) * scales.gain - z) > scales.largest_step
        return (self._is_outside(cells, 0) | is_jump) & inside

    def _after_trends(self, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The columns and their trends, which rows have a history, and which cells were filled in.

        A row of `trends` has a 1, the last cells as given, the same as standardised, and those
        less each moving average. It is all 0 before a stream's first row.
        """
        scales, width = self._scales, self._map.columns.size
        blocks = 1 + np.arange((2 + scales.rates.size) * width).reshape(-1, width)
        shape = "rows", 1 + blocks.size
        before = self._graph.input("trends", np.float32, shape).cast()
        running, given, last, *trends = (before.columns(each) for each in ([0], *blocks))
        running = running > 0.0

        stays = (scales.largest_step < observing.NEVER) & (scales.patience >= observing.NEVER)
        sudden = self._is_outside(cells, 1) & ~self._is_outside(given, 1) & (given <= given)
        was_filled, largest = self._was_filled(given, last), scales.largest_step
        unclipped = (cells - given) * scales.gain
        sudden |= self._is_outside(cells, 0) & was_filled & stays
        sudden |= (abs(unclipped) * scales.spikes > largest) & ~was_filled
        gaps = running & ((sudden & bool(scales.adapts)) | ~(cells <= cells))
        z = self._filled(gaps.choose(last, self._standardised(cells)), last, gaps)

        step, is_usual = z - last, (abs(unclipped) <= largest) & (largest < observing.NEVER)
        move = is_usual.choose(unclipped, (abs(step) > largest).choose(0.0, step))
        trends = [
            running.choose(move + (1 - rate) * trend, 0.0)
            for rate, trend in zip(scales.rates, trends, strict=True)
        ]
        after = self._graph.join(self._zero + 1.0, cells, z, *trends)
        self._graph.output("next_trends", after, np.float32, shape)
        pairs = zip(trends, scales.trend_gain, strict=True)
        scaled = (trend.columns(range(gain.size)) * gain for trend, gain in pairs)
        return self._graph.join(z, *scaled), running, self._was_filled(cells, z)

    def _filled(self, z: Tensor, last: Tensor, gaps: Tensor) -> Tensor:
        """Gauss-Seidel sweeps over the `gaps`, which are skipped if there are none."""
        scales, width = self._scales, self._map.columns.size
        if not scales.from_change.size:
            return z
        changes, levels = scales.from_change.T.reshape(2, width, width)
        base = last + last @ (levels - changes)
        low, high = np.where(scales.gain > 0, [scales.low, scales.high], 0.0)

        def update(count: Tensor, z: Tensor) -> Tensor:
            is_due = count.apply("Mod", width).apply("Equal", np.arange(width)) & gaps
            return is_due.choose((z @ changes + base).clip(low, high), z)

        times = gaps.any(0, 1).cast(np.int64).apply("Squeeze") * (observing.SWEEPS * width)
        return self._graph.repeat(times, z, ("rows", width), update)

    def _waves(self) -> Tensor:
        self.metadata["clock"] = self._names[self._map.clock]
        time = self._graph.input("clock", np.float64, ("rows",)).apply("Unsqueeze", [1])
        periods = self._map.periods.repeat(2).astype(np.float64)
        turns = time.apply("Mod", periods, fmod=1) / periods + np.resize([0, 0.25], periods.size)
        return (2 * math.pi * turns).apply("Sin") * math.sqrt(2)

    def _features(self, linear: Tensor) -> tuple[Tensor, list[int]]:
        """The features that can be active, and the index of each."""
        fitted, graph, one = self._map, self._graph, self._zero + 1.0
        labels, combinations = self._labels()
        inputs = graph.join(linear, labels.columns(fitted.label_inputs))
        squashed = inputs / (1.0 + 0.25 * inputs * inputs).apply("Sqrt").apply("Sqrt")
        p = graph.join(squashed, one) @ fitted.projection
        is_odd = graph.tensor(np.arange(fitted.projection.shape[1]) % 2 == 1)
        units = is_odd.choose(p / (1.0 + p * p).apply("Sqrt"), abs(p))
        dense = self._coder.dense
        combined = dense + MAX_LABELS + np.arange(fitted.combined[0])
        indices = [*range(dense + len(self._coder.schema.labels)), *combined]
        return graph.join(one, linear, units, labels, combinations), indices

    def _labels(self) -> tuple[Tensor, Tensor]:
        """The indicator of each label, and of each known combination of labels."""
        known, taken = self._coder.schema.labels, {*_OWN_NAMES}
        labels = self._zero * np.zeros(len(known))
        self.metadata |= {"labels": {}, "known_labels": {}}
        for column in sorted(self._coder.schema.label_columns):
            title = name = self._names[column]
            name = name if name and isinstance(name, str) else f"column_{column}"
            while name in taken or name.startswith("ilstd/"):
                name = f"_{name}"
            taken.add(name)
            self.metadata["labels"][name] = title
            text = self._graph.input(name, np.object_, ("rows",)).apply("Unsqueeze", [1])
            own = {label: at for at, (c, label) in enumerate(known) if c == column}
            self.metadata["known_labels"][name] = [*own]
            if own := {other: at for label, at in own.items() for other in _spellings(label)} | own:
                table = {"keys_strings": [*own], "values_int64s": [*own.values()]}
                number = text.apply("LabelEncoder", domain="ai.onnx.ml", default_int64=-1, **table)
                labels += number.apply("Equal", np.arange(len(known))).cast()
        rows = self._map.combinations[: self._map.combined[0]]
        members = (rows[:, :, None] == np.arange(len(known))).any(axis=1).T.astype(np.float64)
        return labels, (labels @ members > rows.shape[1] - 0.5).cast()

    def _limited(self, value: Tensor, cells: Tensor, was_filled: Tensor) -> Tensor:
        schema, followed = self._coder.schema, self._coder.bounds
        limits = self._coder.limits(schema.observations(np.full((1, schema.width), math.nan)))
        if limits is None:
            return value
        value, column = value.clip(limits[0, :, LOW], limits[0, :, HIGH]), followed.column
        if (column < 0).all():
            return value
        now = followed.offset + followed.slope * cells.columns(np.maximum(column, 0))
        has_now = ~was_filled.columns(np.maximum(column, 0)) & (column >= 0)
        reach = bounds.REACH * followed.free
        near = value.clip(now - reach, now + reach)
        return has_now.choose(near - self._function.signals["distrust"] * (near - now), value)


def _spellings(label: str) -> list[str]:
    """Other texts for a label that may have been a whole float or a boolean."""
    booleans = {"0": ["False", "false"], "1": ["True", "true"]}.get(label, [])
    return [f"{label}.0", *booleans] if label.removeprefix("-").isdecimal() else []
