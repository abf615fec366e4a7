"""From the observations of a space to the states that a session takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from ilstd_core.data.arrays import numeric_array
from ilstd_core.data.features import Features, sparse
from ilstd_core.data.observations import MAX_LABELS, check_width
from ilstd_core.data.schema import Schema
from ilstd_core.data.tables import check_not_image, flatten
from ilstd_core.errors import InvalidInput
from ilstd_core.settings import Settings

_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def check_space(space: spaces.Space[Any], settings: Settings, schema: Schema) -> None:
    """Refuse a space whose observations the session could never take."""
    shapes: list[tuple[int, ...]] = []
    _by_part(lambda part: shapes.append(part.shape or ()), space)
    width = sum(map(math.prod, shapes))
    if not settings.width:
        for shape in shapes:
            check_not_image("an observation", shape)
        check_width("an observation", width)
        zeros = _by_part(lambda part: np.zeros(part.shape), space)  # A sample would use its seed.
        names = flatten("an observation", zeros)[0]
        if names and schema.names:
            schema.order("an observation", names)
        else:
            schema.check_count("an observation", width)
    elif isinstance(space, spaces.Discrete) and settings.encoder is None:
        if space.n != settings.width:
            raise InvalidInput(
                f"{space} needs features={space.n}, one per state, not {settings.width}"
            )
    elif width != settings.width:
        takes = f"the session has {settings.width} features: leave out features, to use Auto"
        takes = f"the encoder takes {settings.width}" if settings.encoder else takes
        raise InvalidInput(f"observations have {width} columns but {takes}")


def general_form(space: spaces.Space[Any], settings: Settings, observation: Any) -> Features:
    """An observation in the form that says all that its space does."""
    if not settings.width:
        return _by_part(_with_labels, space, observation)
    if isinstance(space, spaces.Discrete) and settings.encoder is None:
        return sparse([np.asarray(observation).item() - int(space.start)])
    return observation


def split(space: spaces.Space[Any], batch: Any) -> list[Any]:
    """A copy of each observation of a batch, with its arrays flattened."""
    if isinstance(space, spaces.Dict):
        parts = [split(part, batch[key]) for key, part in space.items()]
        return [dict(zip(space, row, strict=True)) for row in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(split, space, batch), strict=True))
    rows = numeric_array("observations", batch)
    return rows.tolist() if rows.ndim == 1 else list(rows.reshape(len(rows), -1).copy())


def stacked(space: spaces.Space[Any], observations: list[Any]) -> Any:
    """A batch of observations, as a vector environment would give it."""

    def stack(part: Any, *given: Any) -> Any:
        return numeric_array("observations", list(given)).reshape(-1, *part.shape)

    return _by_part(stack, space, *observations)


def _by_part(change: Callable[..., Any], space: spaces.Space[Any], *given: Any) -> Any:
    """What `change` makes of each array of a space and of observations, nested as those are."""
    if isinstance(space, spaces.Dict):
        return {key: _by_part(change, space[key], *(each[key] for each in given)) for key in space}
    if isinstance(space, spaces.Tuple):
        return tuple(_by_part(change, *parts) for parts in zip(space, *given, strict=False))
    if not isinstance(space, _ARRAYS):
        raise InvalidInput(
            "observations must be Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple "
            f"of those, not {type(space).__name__}: wrap the environment in TransformObservation"
        )
    return change(space, *given)


def _with_labels(space: Any, observation: Any) -> Any:
    """Discrete cells become text, which makes their columns labels.

    Very many, such as the bytes of a memory, would pass the limit on labels, and stay numbers.
    """
    labels = space.nvec.sum() if isinstance(space, spaces.MultiDiscrete) else 0
    labels = 2 * math.prod(space.shape) if isinstance(space, spaces.MultiBinary) else labels
    if isinstance(space, spaces.Box) or labels > MAX_LABELS:
        return observation
    cells = flatten("an observation", observation)[1]
    return [str(int(cell)) if cell is not None and cell % 1 == 0 else cell for cell in cells]
