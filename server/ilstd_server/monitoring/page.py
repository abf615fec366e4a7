"""The page's files, and the JSON that it draws. Sessions are searched and sorted here."""

import json
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from importlib import resources
from typing import Any

from ilstd_core.stats import LEARNING, PAUSED, Stats, each_signal
from ilstd_server.monitoring.history import History, Track, pooled

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chart.js": ("chart.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
"""Each path's file and type. No other path is looked for on the disk."""

_ROWS = 20
# What is on the screen is brought up to date on this share of a core, for at most this long. More
# would answer a page sooner, and hold up the event loop more.
_SHARE, _SECONDS = 0.2, 0.2


def read_file(name: str) -> bytes:
    """One of `FILES`."""
    return (resources.files(__package__) / "static" / name).read_bytes()


def _trouble(stats: Stats) -> int:
    """A session that cannot answer comes before one with any number of warnings."""
    return 100 * (stats.state not in (LEARNING, PAUSED)) + len(stats.warnings) * bool(stats.steps)


def _error_ratio(stats: Stats) -> float | None:
    error, constant = pooled(stats)[3:]
    return error / constant if error is not None and constant else None


_ORDERS: dict[str, Callable[[Stats], float | None]] = {
    "state": _trouble,
    "steps": lambda stats: stats.steps,
    "value": lambda stats: pooled(stats)[0],
    "error": _error_ratio,
}


def data(history: History, asked: Mapping[str, str], server: dict[str, Any]) -> bytes:
    """The server's figures, one screen of sessions, and the one that is chosen.

    `asked` may hold `search`, `sort` (a column, with a minus sign for falling), `page`, `session`.
    """
    tracks, words = history.tracks, asked.get("search", "").lower().split()
    found = [track for track in tracks.values() if not words or _matches(track, words)]
    pages, wanted = math.ceil(len(found) / _ROWS) or 1, asked.get("page", "")
    page = min(int(wanted[:9]) if wanted.isdecimal() else 0, pages - 1)
    order = asked.get("sort", "name")
    shown = _sorted(found, order, history.lags)[page * _ROWS :][:_ROWS]
    chosen = tracks.get(asked.get("session", ""))
    history.look([chosen, *shown] if chosen else shown, _SHARE, _SECONDS)
    answer = {
        "server": server | {"time": time.time(), "moments": history.moments},
        "sessions": len(tracks),
        "troubled": sum(bool(t.info and _trouble(t.info.stats)) for t in tracks.values()),
        "found": len(found),
        "page": page,
        "pages": pages,
        "rows": [_row(track, history.lags) for track in _sorted(shown, order, history.lags)],
        "chosen": chosen and _row(chosen, history.lags) | _details(chosen),
    }
    return json.dumps(_finite(answer)).encode()


def _matches(track: Track, words: list[str]) -> bool:
    text = track.name.lower()
    if info := track.info:
        text = " ".join([text, info.stats.state, *(each.code for each in info.stats.warnings)])
    return all(word in text for word in words)


def _sorted(tracks: list[Track], order: str, lags: dict[str, float]) -> list[Track]:
    """Ties go by name, and those with no figure go last either way."""
    column, sign = order.removeprefix("-"), -1 if order.startswith("-") else 1
    tracks = sorted(tracks, key=lambda track: track.name, reverse=order == "-name")
    if column == "lag":
        tracks.sort(key=lambda track: sign * lags.get(track.name, 0))
    elif read := _ORDERS.get(column):
        tracks.sort(
            key=lambda t: math.inf if not t.info or (x := read(t.info.stats)) is None else sign * x
        )
    return tracks


def _row(track: Track, lags: dict[str, float]) -> dict[str, Any]:
    row: dict[str, Any] = {"name": track.name, "lag": lags.get(track.name, 0), "warnings": []}
    if info := track.info:
        stats = info.stats
        row |= {"state": stats.state, "steps": stats.steps, "ratio": _error_ratio(stats)}
        row |= zip(("value", "low", "high", "error", "constant"), pooled(stats), strict=True)
        row["warnings"] = [asdict(each) for each in stats.warnings if stats.steps]
    return row


def _details(track: Track) -> dict[str, Any]:
    if not (info := track.info):
        return {}
    stats, given = info.stats, info.settings
    settings = {each.name: getattr(given, each.name) for each in fields(given)} if given else {}
    figures = "policy_value policy_value_low policy_value_high prediction_error constant_error"
    return {
        "problem": info.problem,
        "episodes": stats.episodes,
        "features": stats.seen_features,
        "memory": stats.memory,
        "settings": {name: str(value) for name, value in settings.items() if value is not None},
        "signals": [each_signal(getattr(stats, name)) for name in figures.split()],
        "points": track.points.tolist(),
    }


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
