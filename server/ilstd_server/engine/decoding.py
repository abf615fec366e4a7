"""Writers' messages, checked and made into frames: many at once where their shapes agree."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from ilstd_core.data.batch import COLUMNS, Batch, Prediction
from ilstd_core.learning.frames import Frame
from ilstd_core.limits import Limits
from ilstd_core.settings import Settings
from ilstd_proto import joining
from ilstd_proto.batches import decode_batch, max_rows
from ilstd_proto.v1 import evaluator_pb2 as pb


class Numbered(NamedTuple):
    """A writer's checked batch, as a range of the rows of a frame."""

    sequence: int
    prediction: Prediction
    frame: Frame
    first: int
    last: int

    @property
    def batch(self) -> Batch:
        """Its own rows."""
        whole = self.frame.batch
        return whole if self.last - self.first == len(whole) else whole.part(self.first, self.last)


class Decoder:
    """Checks one session's messages."""

    def __init__(self, settings: Settings, limits: Limits) -> None:
        self._settings, self._limits = settings, limits
        shapes = [column.shape(1, settings) for column in COLUMNS.values()]
        self.kind = repr((settings.width, settings.actions, shapes, max_rows(settings, limits)))
        """The same for all sessions that judge a packed message alike."""

    def decode(self, message: pb.Batch) -> Numbered:
        """Check a batch alone."""
        batch = decode_batch(message, self._settings, self._limits)
        return Numbered(
            message.sequence, Prediction(message.prediction), Frame(batch), 0, len(batch)
        )


def decode_together(messages: Iterable[tuple[Any, Decoder, pb.Batch]]) -> dict[Any, Numbered]:
    """Decode small batches at a small part of their own cost, and give each under its key.

    One that is unsound, or is like no other, is left for `Decoder.decode`.
    """
    alike, found = defaultdict[tuple[str, Hashable], list[Any]](list), {}
    for key, decoder, message in messages:
        shape, parts = joining.take_apart(message)
        if shape:
            alike[decoder.kind, shape].append((key, decoder, message, parts))
    groups = list(alike.values())
    while groups:
        if len(group := groups.pop()) < 2:
            continue
        _, decoder, first, _ = group[0]
        try:
            together = decoder.decode(joining.joined(first, [each[-1] for each in group]))
        except Exception:  # A group is halved until the bad batch stands alone.
            groups += group[: len(group) // 2], group[len(group) // 2 :]
            continue
        _, prediction, frame, end, _ = together
        for key, _, message, parts in group:
            found[key] = Numbered(message.sequence, prediction, frame, end, end := end + parts[0])
    return found
