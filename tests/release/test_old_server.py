"""Today's client against servers that answer as those of releases 1.0.0 and 1.1.0 do."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import ilstd
from ilstd_proto.v1 import evaluator_pb2 as pb

VERSION = pb.Server(version="1.1.0").SerializeToString()


@pytest.mark.parametrize(
    "calls",
    [{}, {"GetServer": grpc.unary_unary_rpc_method_handler(lambda *_: VERSION)}],
    ids=["1.0.0", "1.1.0"],
)
def test_an_older_server_is_refused_before_it_is_sent_anything(calls):
    asked = []
    calls["CreateSession"] = grpc.unary_unary_rpc_method_handler(lambda *_: asked.append(1) or b"")
    service = grpc.method_handlers_generic_handler("ilstd.v1.EvaluatorService", calls)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with (
            ilstd.connect(f"127.0.0.1:{port}") as client,
            pytest.raises(ilstd.ServerTooOld, match="upgrade the server"),
        ):
            client.create_session("new", gamma=0.9)
    finally:
        server.stop(None).wait()
    assert not asked
