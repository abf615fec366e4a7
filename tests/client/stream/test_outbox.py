"""The outbox, with the server's answers written by hand."""

import numpy as np

from ilstd import Limits, Settings, sparse
from ilstd.stream import outbox as module
from ilstd.stream.outbox import Outbox, Request, Until
from ilstd_core.data.batch import Prediction, make_batch
from ilstd_proto.v1 import evaluator_pb2 as pb

SETTINGS = Settings.of({"features": 2, "gamma": 0.5})


def rows(count, prediction=Prediction.NONE):
    phi = sparse(np.zeros((count, 1), int))
    until = Until.ACKNOWLEDGED if prediction else Until.QUEUED
    return Request(until, make_batch(SETTINGS, Limits(), phi, 1.0, phi), prediction)


def holding(*requests):
    outbox = Outbox(pb.OpenWriter(), SETTINGS, Limits())
    outbox.accept(requests)
    return outbox


def sent(outbox):
    while outbox.can_advance():
        outbox.advance()
    messages = iter(outbox.next_to_send, None)
    return [pb.IngestRequest.FromString(data).batch.sequence for data in messages]


def test_a_new_stream_repeats_what_the_server_lacks_and_what_has_values_due():
    step = rows(1, Prediction.NEXT)
    outbox = holding(rows(3), step, rows(5))
    assert sent(outbox) == [1, 2, 3]
    outbox.opened(pb.IngestResponse(sequence=2))
    assert (sent(outbox), outbox.durable, step.served) == ([2, 3], 3, False)
    outbox.settle(pb.IngestResponse(sequence=2, values=[7.0]))
    assert (outbox.durable, step.served, step.values) == (4, True, [7.0])


def test_only_one_replay_is_in_flight():
    outbox = holding(rows(2, Prediction.BEFORE_EACH), rows(1, Prediction.BEFORE_EACH))
    assert sent(outbox) == [1]
    outbox.settle(pb.IngestResponse(sequence=1, values=[0, 0]))
    assert sent(outbox) == [2]


def test_a_caller_gets_room_only_when_answers_come(monkeypatch):
    monkeypatch.setattr(module, "MAX_MESSAGES", 1)
    outbox = holding(rows(1), rows(1), room := Request())
    assert (sent(outbox), room.served) == ([1, 2], False)
    outbox.settle(pb.IngestResponse(sequence=1))
    assert (sent(outbox), room.served) == ([], True)


def test_a_rollback_is_counted_in_rows_however_far_it_goes(monkeypatch):
    monkeypatch.setattr(module._History, "_BLOCK", 4)
    sizes = range(1, 15)
    for kept in (0, 3, 4, 12, 13):
        outbox = holding(*map(rows, sizes))
        for sequence in sent(outbox):
            outbox.settle(pb.IngestResponse(sequence=sequence))
        assert (outbox.roll_back(kept), outbox.durable) == (sum(sizes[kept:]), sum(sizes[:kept]))
