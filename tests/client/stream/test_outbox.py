"""The outbox, with the server's answers written by hand."""

import numpy as np
import pytest

from ilstd import Limits, Settings, WriterLost, sparse
from ilstd.stream import outbox as module
from ilstd.stream.outbox import Outbox, Request
from ilstd_core.data.batch import Prediction
from ilstd_core.data.conversion import make_batch
from ilstd_proto.v1 import evaluator_pb2 as pb

SETTINGS = Settings.of({"features": 2, "gamma": 0.5})


def rows(count, prediction=Prediction.NONE):
    phi = sparse(np.zeros((count, 1), int))
    return Request(
        make_batch(SETTINGS, Limits(), phi, 1.0, phi), prediction, flush=bool(prediction)
    )


def holding(*requests, learnt=0):
    outbox = Outbox(pb.OpenWriter(), SETTINGS, Limits())
    outbox.opened(pb.IngestResponse(rows=learnt, sequence=7 * bool(learnt)))
    for request in requests:
        outbox.accept(request)
    return outbox


def sent(outbox):
    while outbox.backlog and outbox.advance():
        pass
    messages = iter(lambda: outbox.next_to_send(4), None)
    return [pb.IngestRequest.FromString(data).batch.sequence for data in messages]


def test_a_new_stream_repeats_what_the_server_lacks_and_what_has_values_due():
    step = rows(1, Prediction.NEXT)
    outbox = holding(rows(3), step, rows(5))
    assert sent(outbox) == [1, 2, 3]
    outbox.opened(pb.IngestResponse(sequence=2, rows=4))
    assert (sent(outbox), outbox.durable, step.served) == ([2, 3], 3, False)
    outbox.settle(pb.IngestResponse(sequence=2, values=[7.0]))
    assert (outbox.durable, step.served, step.values(1)) == (4, True, [7.0])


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


def test_a_rollback_is_counted_in_rows():
    outbox = holding(rows(3), rows(4), rows(5))
    for sequence in sent(outbox):
        outbox.settle(pb.IngestResponse(sequence=sequence))
    with pytest.raises(WriterLost, match="lost 9 transitions"):
        outbox.opened(pb.IngestResponse(sequence=1, rows=3))
    assert outbox.durable == 3


def test_a_later_run_skips_the_rows_that_were_learnt_however_its_calls_are_cut():
    outbox = holding(rows(3), replay := rows(4, Prediction.BEFORE_EACH), learnt=5)
    assert (sent(outbox), outbox.durable) == ([8], 5)
    outbox.settle(pb.IngestResponse(sequence=8, values=[1, 2]))
    assert outbox.durable == 7
    np.testing.assert_array_equal(replay.values(1), [np.nan, np.nan, 1, 2])


def test_a_name_whose_rows_were_never_counted_cannot_be_resumed():
    with pytest.raises(WriterLost, match="kept no count"):
        Outbox(pb.OpenWriter(), SETTINGS, Limits()).opened(pb.IngestResponse(sequence=3))
