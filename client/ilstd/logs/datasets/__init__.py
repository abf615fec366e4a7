"""D4RL's columns and Minari's datasets, as checked episodes of transitions."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ilstd.logs.datasets.base import Dataset, Piece
from ilstd.logs.datasets.d4rl import D4rl
from ilstd.logs.reading.arrays import opened
from ilstd.logs.reading.database import scratch
from ilstd.logs.reading.files import FORMAT_OF_SUFFIX
from ilstd_core.data.arrays import if_imported
from ilstd_core.errors import InvalidInput

__all__ = ["Dataset", "Piece", "read"]


@contextmanager
def read(data: Any, *, acts: bool, episodes: Any = None, steps: Any = None) -> Iterator[Dataset]:
    """Check a dataset's structure, and give each note on it as a Python warning.

    The actions are read only if `acts`. `episodes` and `steps` are columns, or their names.
    """
    with ExitStack() as stack:
        if isinstance(data, str | os.PathLike) and Path(data).is_file():
            if FORMAT_OF_SUFFIX.get(Path(data).suffix.lower(), "arrays") != "arrays":
                raise InvalidInput(
                    f"{data} is a table: load it and pass a DataFrame of D4RL's columns, or use "
                    "ilstd.logs.replay"
                )
            data = stack.enter_context(opened(Path(data)))
        if isinstance(data, if_imported("minari", "MinariDataset") or ()):
            if episodes is not None or steps is not None:
                raise InvalidInput("a Minari dataset knows its own episodes and steps")
            from ilstd.logs.datasets.minari import Minari  # noqa: PLC0415 - it needs Gymnasium.

            dataset: Dataset = Minari(data, acts)
        elif isinstance(data, Mapping) or hasattr(data, "iloc"):
            given = {"episodes": episodes, "steps": steps}
            dataset = D4rl(stack.enter_context(scratch()), data, acts, given)
        else:
            raise InvalidInput(
                "data must be a Minari dataset or a mapping of D4RL's columns, or an HDF5 or .npz "
                f"file of those, not {type(data).__name__}"
            )
        if not dataset.steps:
            raise InvalidInput(
                "data has no transition: that takes two rows of an episode, or its end"
            )
        for note in dataset.notes:
            warnings.warn(f"ilstd {note}", stacklevel=4)
        yield dataset
