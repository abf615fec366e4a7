"""The page's files, and the JSON that it draws. Sessions are searched and sorted here."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from ilstd_core.stats import each_signal
from ilstd_server.monitoring.history import History, Track

_ROWS = 20
# What is on the screen is brought up to date on this share of a core, for at most this long. More
# would answer a page sooner, and hold up the event loop more.
_SHARE, _SECONDS = 0.2, 0.2


def data(history: History, asked: Mapping[str, str], server: dict[str, Any]) -> bytes:
    """The server's figures, one screen of sessions, and the one that is chosen.

    `asked` may hold `search`, `sort` (a column, with a minus sign for falling), `page`, `session`.
    """
    tracks = history.tracks
    found = list(tracks.values())
    for word in set(asked.get("search", "").lower().split()):
        found = [track for track in found if word in track.text]
    pages, wanted = math.ceil(len(found) / _ROWS) or 1, asked.get("page", "")
    page = min(int(wanted[:9]) if wanted.isdecimal() else 0, pages - 1)
    order = asked.get("sort", "name")
    shown = _sorted(found, order)[page * _ROWS :][:_ROWS]
    chosen = tracks.get(asked.get("session", ""))
    history.look([chosen, *shown] if chosen else shown, _SHARE, _SECONDS)
    answer = {
        "server": server | {"time": time.time(), "moments": history.moments},
        "sessions": len(tracks),
        "troubled": sum(1 for track in tracks.values() if track.figures.get("trouble")),
        "found": len(found),
        "page": page,
        "pages": pages,
        "rows": list(map(_row, _sorted(shown, order))),
        "chosen": chosen and _row(chosen) | _details(chosen),
    }
    return json.dumps(_finite(answer)).encode()


def _sorted(tracks: list[Track], order: str) -> list[Track]:
    """Ties keep their order, and those with no figure go last either way."""
    column, falling = order.removeprefix("-"), order.startswith("-")
    if column == "name":
        return sorted(tracks, key=lambda track: track.session.name, reverse=falling)

    def key(track: Track) -> float:
        figure = track.lag if column == "lag" else track.figures.get(column)
        return math.inf if figure is None else -figure if falling else figure

    return sorted(tracks, key=key)


def _row(track: Track) -> dict[str, Any]:
    stats = track.info.stats if track.info else None
    return {
        **track.figures,
        "name": track.session.name,
        "lag": track.lag,
        "state": stats and stats.state,
        "warnings": [asdict(each) for each in stats.warnings] if stats and stats.steps else [],
    }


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
