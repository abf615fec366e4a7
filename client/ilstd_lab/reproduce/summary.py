"""The summary, for programs, for a page and for the terminal."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ilstd_lab.reproduce.claims import Claim
from ilstd_lab.reproduce.domains import Metric
from ilstd_lab.reproduce.intervals import mean_of
from ilstd_lab.reproduce.results import Results
from ilstd_lab.reproduce.trials import Trial
from ilstd_lab.terminal import cell, console, table

_MARKS = {True: "✓", False: "✗", None: "?"}
_KEY = "A case's 95% interval meets the test (✓), fails it (✗) or straddles its bound (?)."
_CLAIM_HEADERS = "Source", "Claim", "Test", "Measured", "Verdict"
_METHOD_HEADERS = "Problem", "Method", "α₀", "N₀", "RMSE", "Loss", "µs per step", "Diverged"


def build(
    results: Results,
    claims: Mapping[str, Sequence[Claim]],
    files: Sequence[str],
    *,
    searched: bool,
    seconds: float,
) -> dict[str, Any]:
    """Everything that a study found, as JSON can hold it."""
    trials = dict.fromkeys([*results.errors, *results.timings])
    return {
        "runs": results.scale.runs,
        "episodes": results.scale.episodes,
        "seed": results.scale.seed,
        "settings": "the grid search" if searched else "Appendix A",
        "seconds": round(seconds, 1),
        "claims": [
            {"experiment": name, **asdict(claim), "verdict": claim.verdict}
            for name, listed in claims.items()
            for claim in listed
        ],
        "methods": [_method(results, trial) for trial in trials],
        "files": [*files, "summary.json", "summary.md"],
    }


def save(summary: dict[str, Any], out: Path) -> None:
    """Write summary.json and summary.md."""
    text = json.dumps(summary, indent=2, allow_nan=False, ensure_ascii=False)
    (out / "summary.json").write_text(text + "\n", encoding="utf-8")
    parts = [
        "# The iLSTD papers, reproduced",
        f"{_conditions(summary)} {_KEY}",
        _markdown(_CLAIM_HEADERS, map(_claim_row, summary["claims"])),
        "## Methods",
        "Errors are means over the last 100 episodes of the runs that did not diverge.",
        _markdown(_METHOD_HEADERS, map(_method_row, summary["methods"])),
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
    claims = table(("Claim", "Measured", "Verdict"), rows, _conditions(summary))
    claims.leading = 1
    console.print(claims, _KEY)
    for method in summary["methods"]:
        if method["diverged"]:
            count = f"{method['diverged']} of {method['runs']}"
            console.print(f"Diverged in {count} runs: {method['method']} ({method['problem']})")
    verdicts = Counter(claim["verdict"] for claim in summary["claims"])
    console.print("Verdicts:", "; ".join(f"{name} {count}" for name, count in verdicts.items()))
    console.print(f"Took {summary['seconds']:.0f} s. Start with {out / 'summary.md'}")


def _method(results: Results, trial: Trial) -> dict[str, Any]:
    measured = {}
    if trial in results.errors:
        for metric in dict.fromkeys([Metric.RMSE, trial.domain.metric]):
            measured[metric.name.lower()] = mean_of(results.window_mean(trial, metric))
    if trial in results.timings:
        measured["microseconds"] = mean_of(results.microseconds(trial))
    alpha0, n0 = trial.setting or (None, None)
    first = next(iter(measured.values()))
    return {
        "problem": trial.domain.name,
        "method": trial.label,
        "alpha0": alpha0,
        "n0": n0,
        "runs": first.runs,
        "diverged": first.diverged,
        **dict.fromkeys(("rmse", "loss", "microseconds")),
        **{name: estimate.mean for name, estimate in measured.items()},
    }


def _conditions(summary: dict[str, Any]) -> str:
    return "{runs} runs of {episodes:,} episodes, with α₀ and N₀ from {settings}.".format(**summary)


def _claim_row(claim: dict[str, Any]) -> list[str]:
    measured = ", ".join(
        f"{case['name']} {_measured(case)} {_MARKS[case['holds']]}" for case in claim["cases"]
    )
    return [claim["source"], claim["statement"], claim["test"], measured, claim["verdict"]]


def _measured(case: dict[str, Any]) -> str:
    return f"({case['diverged']} diverged)" if case["diverged"] else cell(case["ratio"])


def _method_row(method: dict[str, Any]) -> list[str]:
    names = "problem", "method", "alpha0", "n0", "rmse", "loss", "microseconds", "diverged"
    return [cell(method[name]) for name in names]


def _markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))
