"""The one memory budget: what counts against `--max-memory`, who waits for it, and who leaves.

Sessions and their growth wait until they fit, and others are unloaded to make them fit. Work that
is journalled already can be neither refused nor kept waiting for ever, so one job at a time may
borrow past the limit.
"""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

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
    overdrawn: bool = False


@dataclass(eq=False)
class _Claim:
    owner: object
    need: Callable[[], int]
    granted: asyncio.Future[int] = field(default_factory=asyncio.Future)
    since: float = field(default_factory=time.monotonic)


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
        self.lent = self.overdrawn = 0
        """Temporary arrays of jobs: within the limit, and past it."""
        self.unloads = 0
        """How often a session has left."""
        self._residents: OrderedDict[Resident, int] = OrderedDict()  # Least recently used first.
        self._leaving: dict[Resident, bool] = {}  # Whether each was busy when it was asked to.
        self._claims: list[_Claim] = []
        self._loans: dict[object, list[Loan]] = {}
        self._waiting_loans: list[Loan] = []
        self._overdrawn_by: object = None
        self._reclaiming: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def free(self) -> int:
        """What is left of the limit. The overdraft is apart, so that it holds up no small claim."""
        return self.limit - self.held - self.promised - self.buffered - self.lent

    @property
    def waiting(self) -> int:
        """How many sessions and jobs wait for memory."""
        return len(self._claims) + len(self._waiting_loans)

    def check_possible(self, size: int, subject: str) -> None:
        """Refuse what would not fit even if nothing else were in memory."""
        if size > self.limit:
            cause = f"{subject} {size_text(size)}, over the limit of {size_text(self.limit)}"
            raise exceeded("memory", cause)

    def hold(self, resident: Resident, size: int) -> None:
        """Set what a session holds. Zero means that it has left."""
        change = size - self._residents.get(resident, 0)
        if size:
            self._residents[resident] = size
        else:
            self._residents.pop(resident, None)
        if change:
            self.held += change
            self.review()

    def touch(self, resident: Resident) -> None:
        """Note that a session is in use."""
        resident.last_used = time.monotonic()
        if resident in self._residents:
            self._residents.move_to_end(resident)

    def promise(self, size: int) -> None:
        """Set bytes aside that the caller knows to fit, or give them back if `size` is negative."""
        self.promised += size
        if self._claims or self._waiting_loans:
            self.review()

    def buffer(self, size: int) -> None:
        """Count bytes that have arrived, or that are gone if `size` is negative."""
        self.buffered += size
        if self._claims or self._waiting_loans:
            self.review()

    async def claim(self, owner: object, need: Callable[[], int]) -> int:
        """Wait until `need()` fits, `promise` that much, and return it. Do not cancel this."""
        claim = _Claim(owner, need)
        self._claims.append(claim)
        self.review()
        return await claim.granted

    def lend(self, loan: Loan) -> None:
        """Grant a loan as soon as it fits, or the overdraft is free."""
        self._loans.setdefault(loan.job, []).append(loan)
        self._waiting_loans.append(loan)
        self.review()

    def repay(self, job: object) -> None:
        """End a job's latest loan, granted or not."""
        loan = self._loans[job].pop()
        if not self._loans[job]:
            del self._loans[job]
        if not loan.granted.is_set():
            self._waiting_loans.remove(loan)
        elif loan.overdrawn:
            self.overdrawn -= loan.size
            if not self.overdrawn:
                self._overdrawn_by = None
        else:
            self.lent -= loan.size
        self.review()

    def review(self) -> None:
        """Grant whatever fits now, and start to unload sessions if that is called for."""
        if self._claims:
            self._claims = [claim for claim in self._claims if not self._grant_claim(claim)]
        if self._waiting_loans:
            self._waiting_loans = [each for each in self._waiting_loans if not self._grant(each)]
        if not self._reclaiming and self._is_short():
            self._reclaiming = asyncio.create_task(self._reclaim())

    def close(self) -> None:
        """Unload no more sessions, as the server is stopping."""
        self._closed = True

    def _grant_claim(self, claim: _Claim) -> bool:
        size = claim.need()
        # What then remains is input, which may be the claimant's own and leave only once it runs.
        alone = not self.promised and all(each is claim.owner for each in self._residents)
        if size and size > self.free and not alone:
            return False
        self.promised += size
        if not claim.granted.cancelled():
            claim.granted.set_result(size)
        return True

    def _grant(self, loan: Loan) -> bool:
        if loan.size <= self.free - _HEADROOM * self.limit:
            self.lent += loan.size
        elif self._overdrawn_by in (None, loan.job):
            self._overdrawn_by, loan.overdrawn = loan.job, True
            self.overdrawn += loan.size
        else:
            return False
        loan.granted.set()
        return True

    def _is_short(self) -> bool:
        wanted = bool(self.waiting) or self.free < _HEADROOM * self.limit
        return wanted and not self._closed

    async def _reclaim(self) -> None:
        """Unload sessions one by one, without waiting long for any that is slow to go."""
        while self._is_short():
            if not (chosen := self._choose()):
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            resident, needed = chosen
            self._leaving[resident] = resident.busy
            task = self._start(self._unload(resident, needed))
            await asyncio.wait([task], timeout=_LOOK_SECONDS)
        self._reclaiming = None

    async def _unload(self, resident: Resident, needed: Callable[[], bool]) -> None:
        try:
            await resident.unload(needed)
        finally:
            del self._leaving[resident]

    def _choose(self) -> tuple[Resident, Callable[[], bool]] | None:
        """The next session to unload, and the condition under which it is to go."""
        now, claim = time.monotonic(), self._claims[0] if self._claims else None
        impatient = claim and now - claim.since > _PATIENCE_SECONDS
        # Those that were idle when asked will soon have gone. A busy one may take minutes.
        going = [each for each, was_busy in self._leaving.items() if not was_busy]
        coming = sum(self._residents.get(each, 0) for each in going)
        if coming and not impatient and (not claim or claim.need() <= self.free + coming):
            return None
        staying = (
            each
            for each in self._residents
            if each not in self._leaving and not (claim and each is claim.owner)
        )
        busy = None
        for each in staying:
            if not each.busy and (claim or now - each.last_used > _IDLE_SECONDS):
                return each, self._is_short
            if not claim and now - each.last_used <= _IDLE_SECONDS:
                break  # The rest were used later still.
            busy = busy or each
        return (busy, lambda: bool(self._claims)) if busy and impatient else None
