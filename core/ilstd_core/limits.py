"""The limits that keep one session, or one bad input, from hurting the others."""

from dataclasses import dataclass, fields

from ilstd_core import checks
from ilstd_core.errors import LimitExceeded

MAX_INDEX = 2**31 - 1
# Products of a few inputs, squared and summed over 2⁶³ steps, must stay finite.
MAX_MAGNITUDE = 1e30


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one session may be asked to do. Each field is a `--max-*` option of `ilstd serve`."""

    writers: int = 1024
    """Writers that a session remembers, connected or not."""
    lanes: int = 16_384
    """Lanes of a session, over all its writers."""
    batch_rows: int = 65_536
    """Rows in one message. The Python client splits larger batches and queries."""
    active_features: int = 4096
    """Non-zero features in one row."""
    updates: int = 10_000
    """Coordinate updates per step: `ILSTD(updates=...)`."""
    signals: int = 1024
    """Reward signals of a session."""
    lstd_features: int = 4096
    """Features that an `LSTD` session may see. Its step costs their number squared."""
    magnitude: float = 1e12
    """The absolute size of a feature value, observation, reward or ratio."""
    session_memory: int = 4 * 2**30
    """Bytes of learner state in one session."""

    def __post_init__(self) -> None:
        checks.number("the limit on magnitude", self.magnitude, 1, MAX_MAGNITUDE)
        for field in fields(self):
            if field.type is int:
                checks.whole(f"the limit on {field.name}", getattr(self, field.name), 1, 2**63 - 1)

    def check(self, limit: str, amount: int, subject: str) -> None:
        """Refuse an `amount` of `subject` that is over the field named `limit`."""
        allowed = getattr(self, limit)
        if amount > allowed:
            raise exceeded(limit, f"{subject}: {amount:,} is over the limit of {allowed:,}")


# What no configuration can pass, for replaying what some configuration has let in.
UNLIMITED = Limits(
    **{f.name: 2**63 - 1 for f in fields(Limits) if f.type is int}, magnitude=MAX_MAGNITUDE
)


def exceeded(limit: str, cause: str) -> LimitExceeded:
    """Word a refusal so that it names the option that lifts it."""
    return LimitExceeded(f"{cause} (max-{limit.replace('_', '-')})")


def size_text(size: float) -> str:
    """Write a number of bytes for people."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
