"""The summary, for programs, for a page and for the terminal."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ilstd_lab.reproduce.claims import mean_of
from ilstd_lab.reproduce.study import Study
from ilstd_lab.reproduce.trials import Trial
from ilstd_lab.terminal import cell, console, table

_MARKS = {True: "✓", False: "✗", None: "?"}
_KEY = "A case's 95% interval meets the test (✓), fails it (✗) or straddles its bound (?)."
_CONDITIONS = "{runs} runs of {episodes:,} episodes, with α₀ and N₀ from {settings}."
_DIVERGED = "Diverged in {diverged} of {runs} runs: {method} ({problem})"
_CLAIM_HEADERS = "Source", "Claim", "Test", "Measured", "Verdict"
_METHOD_HEADERS = "Problem", "Method", "α₀", "N₀", "RMSE", "Loss", "µs per step", "Diverged"
_METHOD_KEYS = "problem", "method", "alpha0", "n0", "rmse", "loss", "microseconds", "diverged"


def build(
    study: Study, claims: list[dict[str, Any]], files: list[str], searched: bool, seconds: float
) -> dict[str, Any]:
    """Everything that a study found, as JSON can hold it."""
    return {
        "runs": study.scale.runs,
        "episodes": study.scale.episodes,
        "seed": study.scale.seed,
        "settings": "the grid search" if searched else "Appendix A",
        "seconds": round(seconds, 1),
        "claims": claims,
        "methods": [_method(study, trial) for trial in study.errors | study.timings],
        "files": [*files, "summary.json", "summary.md"],
    }


def save(summary: dict[str, Any], out: Path) -> None:
    """Write summary.json and summary.md."""
    text = json.dumps(summary, indent=2, allow_nan=False, ensure_ascii=False)
    (out / "summary.json").write_text(text + "\n", encoding="utf-8")
    methods = ([cell(method[key]) for key in _METHOD_KEYS] for method in summary["methods"])
    parts = [
        "# The iLSTD papers, reproduced",
        f"{_CONDITIONS.format(**summary)} {_KEY}",
        _markdown(_CLAIM_HEADERS, map(_claim_row, summary["claims"])),
        "## Methods",
        "Errors are means over the last 100 episodes of the runs that did not diverge.",
        _markdown(_METHOD_HEADERS, methods),
        "## Figures",
        *(f"![{name}]({name})" for name in summary["files"] if name.endswith(".png")),
    ]
    (out / "summary.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def show(summary: dict[str, Any], out: Path) -> None:
    """Print the claims and their verdicts."""
    rows = [
        (f"{statement} ({source})", f"{test}: {measured}", verdict)
        for source, statement, test, measured, verdict in map(_claim_row, summary["claims"])
    ]
    claims = table(("Claim", "Measured", "Verdict"), rows, _CONDITIONS.format(**summary))
    claims.leading = 1
    console.print(claims, _KEY)
    for each in summary["methods"]:
        if each["diverged"]:
            console.print(_DIVERGED.format(**each))
    verdicts = Counter(claim["verdict"] for claim in summary["claims"])
    console.print("Verdicts:", "; ".join(f"{name} {count}" for name, count in verdicts.items()))
    console.print(f"Took {summary['seconds']:.0f} s. Start with {out / 'summary.md'}")


def _method(study: Study, trial: Trial) -> dict[str, Any]:
    metrics = study.errors[trial][0] if trial in study.errors else ()
    measured = {metric.lower(): mean_of(study.final(trial, metric)) for metric in metrics}
    if trial in study.timings:
        measured["microseconds"] = mean_of(study.cost(trial))
    first, (alpha0, n0) = next(iter(measured.values())), study.tune(trial).setting or (None, None)
    described = trial.domain.name, trial.label, alpha0, n0, None, None, None, first.diverged
    means = {name: each.mean for name, each in measured.items()}
    return dict(zip(_METHOD_KEYS, described, strict=True), runs=first.runs, **means)


def _claim_row(claim: dict[str, Any]) -> list[str]:
    def measured(case: dict[str, Any]) -> str:
        ratio = f"({case['diverged']} diverged)" if case["diverged"] else cell(case["ratio"])
        return f"{case['name']} {ratio} {_MARKS[case['holds']]}"

    cases = ", ".join(map(measured, claim["cases"]))
    return [claim["source"], claim["statement"], claim["test"], cases, claim["verdict"]]


def _markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))
