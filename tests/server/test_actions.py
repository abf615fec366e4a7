"""Sessions with actions, served."""

import numpy as np
import pytest

import ilstd
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_proto.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from tests.support.decisions import rows_of, steering
from tests.support.servers import served_bits, unchanged
from tests.support.streams import learnt_bits
from tests.support.wire import RawStream, plain, refusal, transition, translated

STATES = np.linspace(-1, 1, 5)[:, None]


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("actions", [2, ilstd.Continuous(1)])
def test_a_killed_server_gives_the_bits_of_an_evaluator(start_server, actions):
    log, server = steering(400, gain=0.5), start_server()
    if actions == 2:
        log |= {name: log[name] > 0 for name in ("action", "policy", "next_policy")}
    settings = {"gamma": 0.9, "actions": actions, "encoder": ilstd.Auto(size=8)}
    evaluator = ilstd.Evaluator(**settings)
    with ilstd.connect(server.address) as client:
        session = client.create_session("other-policy", **settings)
        with session.writer() as writer:
            for start in range(0, 400, 100):
                part = rows_of(log, slice(start, start + 100))
                assert (writer.step(**part) == evaluator.step(**part)).all()
                if start == 100:
                    session.checkpoint()
                if start == 200:
                    writer.flush()
                    server.restart()
        assert client.session("other-policy").settings == evaluator.settings
        assert served_bits(session) == learnt_bits(evaluator)
        assert (session.values(STATES, action=1) == evaluator.values(STATES, action=1)).all()
        assert (session.coverage(STATES) == evaluator.coverage(STATES)).all()
        assert (session.weights() == evaluator.weights()).all()
        assert session.policy_value() == evaluator.policy_value()
        assert session.estimates(STATES, policy=0) == evaluator.estimates(STATES, policy=0)


def test_the_plain_form_takes_probabilities_or_one_action(client, channel, name):
    session = client.create_session(name, gamma=0.5, features=2, actions=2)
    evaluator = ilstd.Evaluator(gamma=0.5, features=2, actions=2)
    evaluator.add([1, 0], 1, [0, 1], action=1, policy=[0.25, 0.75], next_policy=0)
    evaluator.add([0, 1], 1, None, action=0, policy=0, terminated=True)
    rows = [
        transition(0, action=[1], policy=[0.25, 0.75], next_policy=[0]),
        transition(1, action=[0], policy=[0], terminated=True),
    ]
    with RawStream(channel) as stream:
        stream.open(name)
        stream.ask(batch=plain(1, *rows))
    q = evaluator.action_values(np.eye(2))
    assert (session.action_values(np.eye(2)) == q).all()
    ask = EvaluatorServiceStub(channel).GetValue
    asked = pb.GetValueRequest(name=name, phi={"indices": [0], "policy": [1]})
    assert ask(asked).values == [q[0, 1]]
    for policy, cause in [([], "give an action"), ([2], "policy is 2"), ([0.5, 0.6], "sum to 1.1")]:
        with pytest.raises(ilstd.InvalidInput, match=cause), translated():
            ask(pb.GetValueRequest(name=name, phi={"indices": [0], "policy": policy}))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"action": []}, "row 1: 0 action, not 1"),
        ({"action": [2]}, "row 1: action is 2"),
        ({"policy": [0.5, 0.4]}, "row 1: the probabilities of policy sum to 0.9"),
        ({"policy": [0.5]}, "row 1: policy is 0.5"),
        ({"next_policy": []}, "row 1: next_policy has 0 numbers, not 2"),
    ],
)
def test_the_server_checks_actions_itself(client, channel, name, fields, cause):
    session = client.create_session(name, gamma=0.5, features=2, actions=2)
    good = {"action": [0], "policy": [0], "next_policy": [1]}
    batch = plain(1, transition(**good), transition(**good | fields))
    with unchanged(session):
        refusal(channel, name, ilstd.InvalidInput, cause, batch=batch)
