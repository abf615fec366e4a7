"""What a data directory remembers of its backups."""

import json
import logging
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path

from ilstd_core.stored import checkpoint

_log = logging.getLogger(__name__)
FILE_NAME = "backup.json"
FACT = "backups"
"""The journal's fact that holds `Progress.place`."""


def _new_series() -> str:
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


@dataclass
class Progress:
    """A new one begins a new series, which costs a full copy and harms nothing."""

    series: str = field(default_factory=_new_series)
    replaces: dict[str, int] = field(default_factory=dict)
    number: int = 0
    """Raised before a backup is begun, so a higher one in the store is someone else's."""
    complete_at: float = field(default_factory=time.time)
    """When the last good backup was begun or, before the first, when this series was."""
    inodes: dict[str, list[int]] = field(default_factory=dict)
    """Those of `Store.folders` at the last backup, by the store's name."""

    @property
    def place(self) -> str:
        """Where the series has got to. The journal keeps this, so the two are lost together."""
        return json.dumps({"series": self.series, "replaces": self.replaces, "number": self.number})

    @property
    def lineage(self) -> set[str]:
        """Its series, and those that it has taken over from."""
        return {self.series, *self.replaces}

    @classmethod
    def load(cls, data_dir: Path) -> "Progress":
        """The directory's, or a new one."""
        try:
            return cls(**json.loads((data_dir / FILE_NAME).read_bytes()))
        except FileNotFoundError:
            pass
        except (OSError, TypeError, ValueError) as error:
            _log.warning("cannot read %s, so it is made anew: %r", FILE_NAME, error)
        return cls()

    def save(self, data_dir: Path) -> None:
        """Write it durably."""
        with checkpoint.replacing(data_dir / FILE_NAME) as file:
            file.write(json.dumps(vars(self)).encode())
