"""Writers' messages, checked and made into frames: many at once where their shapes agree."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ilstd_core.data.batch import COLUMNS, Batch, Prediction
from ilstd_core.errors import Error
from ilstd_core.learning.frames import Frame
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto import joining
from ilstd_proto.batches import decode_batch, max_rows
from ilstd_proto.v1 import evaluator_pb2 as pb

_log = logging.getLogger(__name__)
# A larger message gains nothing from company, and decoding it would hold up the event loop.
SMALL_BYTES = 2**14


class Numbered(NamedTuple):
    """A writer's checked batch, as a range of the rows of a frame."""

    sequence: int
    prediction: Prediction
    frame: Frame
    first: int
    last: int

    @classmethod
    def of(cls, message: pb.Batch, settings: Settings, limits: Limits) -> "Numbered":
        """Check a batch alone."""
        batch = decode_batch(message, settings, limits)
        return cls(message.sequence, Prediction(message.prediction), Frame(batch), 0, len(batch))

    @property
    def batch(self) -> Batch:
        """Its own rows."""
        whole = self.frame.batch
        return whole if self.last - self.first == len(whole) else whole.part(self.first, self.last)


class Decoder:
    """Checks one session's messages."""

    def __init__(self, settings: Settings, limits: Limits) -> None:
        self.settings, self.limits, self.most_rows = settings, limits, max_rows(settings, limits)
        shapes = [column.shape(1, settings) for column in COLUMNS.values()]
        self.kind = repr((settings.width, settings.actions, shapes, self.most_rows))
        """The same for all sessions that judge a packed message alike."""

    def alone(self, message: pb.Batch) -> Numbered | Error:
        """The batch, or why it is refused."""
        try:
            return Numbered.of(message, self.settings, self.limits)
        except Exception as error:
            return as_refusal(error)


def as_refusal(error: Exception) -> Error:
    """What to tell a writer. A fault of the server's own is logged, and harms no other writer."""
    if isinstance(error, Error):
        return error.with_traceback(None)
    _log.error("a batch could not be admitted", exc_info=error)
    return Error(f"the server could not admit the batch: {error!r}")


def decode_all(messages: Iterable[tuple[Decoder, pb.Batch]]) -> list[Numbered | Error]:
    """What `Decoder.alone` gives for each, at a small part of the cost for small messages."""
    given = list(messages)
    groups: dict[tuple[str, Hashable], list[tuple[int, joining.Parts]]] = defaultdict(list)
    for at, (decoder, message) in enumerate(given):
        shape, parts = joining.take_apart(message)
        if shape:
            groups[decoder.kind, shape].append((at, parts))
    found: dict[int, Numbered | Error] = {}

    def decode(group: list[tuple[int, joining.Parts]]) -> None:
        """A group that holds a bad batch is halved, until that one stands alone."""
        if len(group) < 2:
            return
        decoder, first = given[group[0][0]]
        try:
            together = joining.joined(first, [parts for _, parts in group])
            _, prediction, frame, end, _ = Numbered.of(together, decoder.settings, decoder.limits)
        except Exception:
            decode(group[: len(group) // 2])
            decode(group[len(group) // 2 :])
            return
        for at, parts in group:
            start, end = end, end + parts[0]
            found[at] = Numbered(given[at][1].sequence, prediction, frame, start, end)

    for group in groups.values():
        decode(group)
    return [found.get(at) or decoder.alone(message) for at, (decoder, message) in enumerate(given)]
