"""Bringing an older checkpoint up to the current format, one format at a time.

A migration spells out its own names, so that later changes to the schema cannot alter it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def _from_1(_header: Header, arrays: Arrays) -> None:
    for old, new in (
        ("tally", "counters"),
        ("pull", "prior_rhs"),
        ("anchor", "solved_theta"),
        ("trace_floors", "trace_cutoffs"),
    ):
        arrays[new] = arrays.pop(old)
    for name, renames in {
        "counters": {
            "greeted": "initialised",
            "usual_active": "mean_active",
            "weight": "sample_weight",
        },
        "signals": {
            "td_total": "td_absolute",
            "strength": "ridge_strength",
            "fresh_value": "prior_value",
        },
    }.items():
        _rename_fields(arrays, name, renames)
    lanes = arrays["lanes"]
    arrays["lanes"] = np.zeros(lanes.shape, [*lanes.dtype.descr, ("next_norm", "f8")])
    arrays["lanes"][list(lanes.dtype.names or ())] = lanes
    arrays["lanes"]["next_norm"] = 1e200  # So any state counts as following a φ′ that is not known.


def _from_2(header: Header, arrays: Arrays) -> None:
    """What format 3 adds starts at zero, but for what is made here."""
    _rename_blend(arrays)
    if (centre := arrays.get("encoder.action_centre")) is not None:
        _add_to_actions(arrays, centre.size)
        _gather_off_policy(arrays, header["settings"].get("half_life") or np.inf)
    if "fold_totals" in arrays:
        arrays["return_moments"] = _return_moments(arrays["fold_totals"], arrays["fold_signals"])
        for name in ("progress", "totals", "signals", "errors", "tails"):
            arrays[f"batch_{name}"] = arrays.pop(f"fold_{name}")
        _rename_fields(arrays, "lanes", {"fold": "batch", "episode_fold": "episode_batch"})
        _rename_fields(arrays, "batch_progress", {"dealt": "begun"})


def _rename_fields(arrays: Arrays, name: str, renames: dict[str, str]) -> None:
    dtype = arrays[name].dtype
    fields = [(renames.get(field, field), dtype[field]) for field in dtype.names or ()]
    arrays[name] = arrays[name].view(np.dtype(fields))


def _return_moments(totals: NDArray[Any], sums: NDArray[Any]) -> NDArray[Any]:
    """The episodes' mean and variance, which format 2 kept as raw sums in each fold."""
    names = "weight", "weight_2", "mean", "second", "total_changes", "ending_changes"
    moments = np.zeros((2, sums.shape[1]), [(name, "f8") for name in names])
    starts, weight, weight_2 = moments[0], totals["finished"].sum(), totals["finished_2"].sum()
    if weight_2 > 0:
        mean, squares = sums["returns"].sum(0) / weight, sums["return_squares_2"].sum(0)
        scatter = squares - mean * (2 * sums["returns_2"].sum(0) - mean * weight_2)
        starts["weight"], starts["weight_2"], starts["mean"] = weight, weight_2, mean
        varied = scatter > 1e-12 * squares
        starts["second"] = varied * scatter * weight / weight_2
        starts["total_changes"] = starts["ending_changes"] = varied * weight
    return moments


def _add_to_actions(arrays: Arrays, dimensions: int) -> None:
    """Q keeps the features that it had, and the checks on its value start afresh."""
    arrays["encoder.whole_labels"] = np.empty((0, 2))
    arrays["encoder.aim"] = np.empty((0, dimensions))
    arrays["encoder.fitted_rows"] = np.array([2**23])


def _gather_off_policy(arrays: Arrays, half_life: float) -> None:
    """Format 2 kept each field of a record apart, and two lists of the policy's features."""

    def pop(part: str) -> Arrays:
        names = [name for name in arrays if name.startswith(f"off_policy.{part}.")]
        return {name.rpartition(".")[2]: arrays.pop(name) for name in names}

    for part in ("summary", "lanes"):
        fields = pop(part)
        dtype = [(name.replace("likeness", "kernel_weight"), "f8") for name in fields]
        arrays[f"off_policy.{part}"] = np.array(list(zip(*fields.values(), strict=True)), dtype)
    lists = pop("first"), pop("visited")
    features = arrays["off_policy.features"] = np.union1d(*(each["features"] for each in lists))
    sums = np.zeros((features.size + 1, 2, 16))
    for at, each in enumerate(lists):
        rows = np.append(features.searchsorted(each["features"]), -1)
        sums[rows, at] = each["sums"] * 2 ** (
            (each["base"] - arrays["off_policy.due_at"]) / half_life
        )
    arrays["off_policy.state_sums"], arrays["off_policy.state_weights"] = sums[:-1], sums[-1]


def _rename_blend(arrays: Arrays) -> None:
    for name in [name for name in arrays if name.startswith("blend.")]:
        arrays["stack." + name.removeprefix("blend.")] = arrays.pop(name)
    if "stack.generation_began" in arrays:
        arrays["stack.began"] = np.append(0, arrays.pop("stack.generation_began"))


# The first takes format 1 to format 2, and so on. Each changes its arguments in place.
_MIGRATIONS: tuple[Callable[[Header, Arrays], None], ...] = (_from_1, _from_2)
FORMAT = len(_MIGRATIONS) + 1


def migrate(header: Header, arrays: Arrays) -> None:
    """Change the contents of a checkpoint of any format so far into those of the current one."""
    for migration in _MIGRATIONS[range(1, FORMAT + 1).index(header["format"]) :]:
        migration(header, arrays)
    header["format"] = FORMAT
