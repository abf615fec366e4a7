"""The result of `rank`, as a table and as a picture."""

import html
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ilstd.extras import require
from ilstd.offline.pooling import Verdict
from ilstd_core.errors import InvalidInput
from ilstd_core.estimates import Estimate, precision
from ilstd_core.inference.support import untrusted

_COLOURS = {"better": "tab:green", "worse": "tab:red", "undecided": "tab:gray"}


class Ranking(Mapping[str, Verdict]):
    """Each candidate's `Verdict` by its name, with the largest gain first."""

    def __init__(self, acted: Estimate, verdicts: Mapping[str, Verdict]) -> None:
        self.acted = acted
        """The value of the policy that made the log."""
        self._verdicts = dict(sorted(verdicts.items(), key=lambda item: -item[1].gain.value))

    @property
    def best(self) -> str | None:
        """The name with the largest gain among those clearly above 0 and well supported."""
        return next((name for name, verdict in self.items() if verdict.is_better), None)

    def __getitem__(self, name: str) -> Verdict:
        return self._verdicts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._verdicts)

    def __len__(self) -> int:
        return len(self._verdicts)

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *self._notes()])

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str) -> str:
            cells = (f'<{tag} style="text-align: left">{html.escape(c)}</{tag}>' for c in row)
            return f"<tr>{''.join(cells)}</tr>"

        head, *rows = self._rows()
        body = "".join(line(row, "td") for row in rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        table = f"<table><thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw each gain with its interval, and each estimator's own. It needs the extra `plot`."""
        size = 8, 1.6 + 0.5 * len(self)
        figure = require("matplotlib.figure").Figure(size, dpi=110, layout="constrained")
        if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InvalidInput(f"{os.fspath(path)} must end in .png, .svg or .pdf")
        panel, gains = figure.subplots(), [verdict.gain for verdict in self.values()]
        panel.axvline(0, color="black", linewidth=0.8)
        for at, gain in enumerate(gains):
            colour, style = _COLOURS[_decision(gain)], ":" if untrusted(gain) else "-"
            panel.plot([gain.low, gain.high], [at, at], style, color=colour, linewidth=2.5)
            panel.plot(gain.value, at, "o", color=colour, markersize=8)
        limits = panel.get_xlim()  # An estimator that is far off must not squeeze the rest.
        kinds = sorted({kind for verdict in self.values() for kind in verdict.estimators})
        for kind, marker in zip(kinds, "x+1", strict=False):
            own = [
                v.estimators[kind].value if kind in v.estimators else np.nan for v in self.values()
            ]
            places = np.array(own) - self.acted.value, np.arange(len(self)) + 0.22
            panel.plot(*places, marker, color="black", label=kind)
        panel.set_yticks(range(len(self)), [_shown(name) for name in self], parse_math=False)
        label = f"gain over the policy that acted, with {100 * self.acted.level:g}% intervals"
        panel.set(xlim=limits, ylim=(len(self) - 0.4, -0.6), xlabel=label)
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(path)

    def _rows(self) -> list[list[str]]:
        level = f"{100 * self.acted.level:g}% interval"
        rows = [["policy", "value", level, "gain", level, "verdict", "warnings"]]
        for name, each in self.items():
            numbers = *_cells(each.value, ""), *_cells(each.gain, "+")
            rows.append([_shown(name), *numbers, _decision(each.gain), _codes(each.gain)])
        return [*rows, ["(acted)", *_cells(self.acted, ""), "", "", "", _codes(self.acted)]]

    def _notes(self) -> list[str]:
        notes = [
            f"{_shown(name)}: {warning.message}"
            for name, verdict in self.items()
            for warning in verdict.gain.warnings
            if warning not in self.acted.warnings
        ]
        notes += [warning.message for warning in self.acted.warnings]
        if self.best is None:
            return [*notes, "No candidate is clearly better than the policy that acted."]
        return [*notes, f"Best: {_shown(self.best)}"]


def _decision(gain: Estimate) -> str:
    if untrusted(gain) or not (gain.low > 0 or gain.high < 0):
        return "undecided"
    return "better" if gain.low > 0 else "worse"


def _cells(estimate: Estimate, sign: str) -> tuple[str, str]:
    spec = sign + precision(estimate.value, (estimate.high - estimate.low) / 2)
    return f"{estimate.value:{spec}}", f"{estimate.low:{spec}} to {estimate.high:{spec}}"


def _codes(estimate: Estimate) -> str:
    return ", ".join(warning.code for warning in estimate.warnings)


def _shown(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)
