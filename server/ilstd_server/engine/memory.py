"""The one memory budget: what counts against `--max-memory`, who waits for it, and who leaves.

Sessions and their growth wait until they fit, and others are unloaded to make them fit. Work that
is journalled already can be neither refused nor kept waiting for ever, so one job at a time may
borrow past the limit.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ilstd_core.limits import exceeded, size_text

# The share of the limit that loans and long-idle sessions leave free. More lets growth go ahead
# without waiting more often; less keeps more sessions loaded.
_HEADROOM = 1 / 8
# A session leaves to restore the headroom only once it has been idle this long. Sooner would
# reload sessions that are merely between two batches.
_IDLE_SECONDS = 5.0
# Busy sessions leave for a claim that has waited this long, which is so the least time that they
# stay. It trades that wait against time lost to checkpoints and reloads.
_PATIENCE_SECONDS = 0.5
_LOOK_SECONDS = 0.05


class Resident(Protocol):
    """A session that is in memory."""

    last_used: float

    @property
    def busy(self) -> bool:
        """Whether it has work under way."""

    async def unload(self, needed: Callable[[], bool]) -> None:
        """Leave memory as soon as possible, unless that is no longer `needed` by then."""


@dataclass(eq=False)
class Loan:
    """A job's request for temporary memory."""

    job: object
    size: int
    granted: threading.Event = field(default_factory=threading.Event)


class _Claim(NamedTuple):
    owner: object
    need: Callable[[], int]
    granted: asyncio.Future[int]
    since: float


class Memory:
    """Owned by the event loop. All sizes are in bytes."""

    def __init__(self, limit: int, start: Callable[..., "asyncio.Task[None]"]) -> None:
        self.limit, self._start = limit, start
        self.held = 0
        """By loaded sessions, with their published weights."""
        self.promised = 0
        """To sessions that are loading, and to batches that are admitted but not yet learnt."""
        self.buffered = 0
        """Queued input, and files on their way in or out."""
        self.lent = 0
        """To jobs, within the limit."""
        self.overdrafts: list[Loan] = []
        """One job's loans past the limit. They are apart, so that they hold up no small claim."""
        self.closed = False
        """Set when the server stops, so that no more sessions are unloaded."""
        self.unloads = 0
        self._residents: dict[Resident, int] = {}
        self._leaving: dict[Resident, bool] = {}  # Whether each was busy when it was asked to.
        self._claims: list[_Claim] = []
        self._loans: list[Loan] = []
        self._reclaiming: asyncio.Task[None] | None = None

    @property
    def free(self) -> int:
        """What is left of the limit."""
        return self.limit - self.held - self.promised - self.buffered - self.lent

    @property
    def waiting(self) -> int:
        """How many sessions and jobs wait for memory."""
        return len(self._claims) + len(self._loans)

    def check_possible(self, size: int, subject: str) -> None:
        """Refuse what would not fit even if nothing else were in memory."""
        if size > self.limit:
            cause = f"{subject} {size_text(size)}, over the limit of {size_text(self.limit)}"
            raise exceeded("memory", cause)

    def hold(self, resident: Resident, size: int) -> None:
        """Set what a session holds. Zero means that it has left."""
        self.held += size - self._residents.pop(resident, 0)
        if size:
            self._residents[resident] = size
        self._review()

    def promise(self, size: int) -> None:
        """Set bytes aside that the caller knows to fit, or give them back if `size` is negative."""
        self.promised += size
        if self._claims or self._loans:
            self._review()

    def buffer(self, size: int) -> None:
        """Count bytes that have arrived, or that are gone if `size` is negative."""
        self.buffered += size
        if self._claims or self._loans:
            self._review()

    async def claim(self, owner: object, need: Callable[[], int]) -> int:
        """Wait until `need()` fits, `promise` that much, and return it. Do not cancel this."""
        self._claims.append(claim := _Claim(owner, need, asyncio.Future(), time.monotonic()))
        self._review()
        return await claim.granted

    def lend(self, loan: Loan) -> None:
        """Grant a loan as soon as it fits, or no other job is overdrawn."""
        self._loans.append(loan)
        self._review()

    def repay(self, loan: Loan) -> None:
        """End a loan, granted or not."""
        if not loan.granted.is_set():
            self._loans.remove(loan)
        elif loan in self.overdrafts:
            self.overdrafts.remove(loan)
        else:
            self.lent -= loan.size
        self._review()

    def _review(self) -> None:
        """Grant whatever fits now, and start to unload sessions if that is called for."""
        self._claims = [claim for claim in self._claims if not self._grant_claim(claim)]
        self._loans = [loan for loan in self._loans if not self._grant_loan(loan)]
        if not self._reclaiming and self._is_short():
            self._reclaiming = asyncio.create_task(self._reclaim())

    def _grant_claim(self, claim: _Claim) -> bool:
        if claim.granted.cancelled():
            return True
        # What then remains is input, which may be the claimant's own and leave only once it runs.
        alone = not self.promised and all(each is claim.owner for each in self._residents)
        if (size := claim.need()) and size > self.free and not alone:
            return False
        self.promised += size
        claim.granted.set_result(size)
        return True

    def _grant_loan(self, loan: Loan) -> bool:
        if loan.size <= self.free - _HEADROOM * self.limit:
            self.lent += loan.size
        elif all(each.job is loan.job for each in self.overdrafts):
            self.overdrafts.append(loan)
        else:
            return False
        loan.granted.set()
        return True

    def _is_short(self) -> bool:
        return not self.closed and (self.waiting > 0 or self.free < _HEADROOM * self.limit)

    async def _reclaim(self) -> None:
        """Unload sessions one by one, without waiting long for any that is slow to go."""
        while self._is_short():
            if resident := self._choose():
                self._leaving[resident] = resident.busy
                await asyncio.wait([self._start(self._unload(resident))], timeout=_LOOK_SECONDS)
            else:
                await asyncio.sleep(_LOOK_SECONDS)
        self._reclaiming = None

    async def _unload(self, resident: Resident) -> None:
        try:
            was_busy = self._leaving[resident]
            await resident.unload(lambda: bool(self._claims) if was_busy else self._is_short())
        finally:
            del self._leaving[resident]

    def _choose(self) -> Resident | None:
        """The session to unload now, if any: the least recently used, and idle if one is."""
        now, claim = time.monotonic(), self._claims[0] if self._claims else None
        impatient = claim and now - claim.since > _PATIENCE_SECONDS
        # Those that were idle when asked will soon have gone. A busy one may take minutes.
        coming = sum(self._residents.get(r, 0) for r, busy in self._leaving.items() if not busy)
        if coming and not impatient and (not claim or claim.need() <= self.free + coming):
            return None
        staying = self._residents.keys() - self._leaving.keys() - {claim and claim.owner}
        if not (chosen := min(staying, key=lambda r: (r.busy, r.last_used), default=None)):
            return None
        may_go = impatient if chosen.busy else claim or now - chosen.last_used > _IDLE_SECONDS
        return chosen if may_go else None
