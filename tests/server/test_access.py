"""TLS, tokens, and the rule for listening beyond loopback."""

from pathlib import Path

import grpc
import pytest

import ilstd
from ilstd_core.errors import Unauthenticated
from ilstd_proto.v1 import evaluator_pb2 as pb
from ilstd_server.config import Config
from ilstd_server.rpc.access import check_exposure
from tests.support.certificates import make_certificate
from tests.support.programs import ilstd_command
from tests.support.servers import WatchedServer, unchanged
from tests.support.wire import PREFIX, translated

FULL, SECOND, FROM_ENVIRONMENT = "full-3b1f", "second-77c2", "environment-90ad"
QUERY, WRONG = "query-5e08", "wrong-c4d6"
METHODS = [method.name for method in pb.DESCRIPTOR.services_by_name["EvaluatorService"].methods]
QUERIES = {
    "GetServer",
    "GetSession",
    "ListSessions",
    "GetValue",
    "BatchGetValues",
    "BatchGetCoverage",
    "BatchGetEstimates",
    "BatchGetForecasts",
    "GetPolicyValue",
    "GetWeights",
    "GetEncoder",
}
FREE_PORTS = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def guarded(pair, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "full").write_text(f"{FULL}\r\n\n  {SECOND}\n")
    (folder / "query").write_text(QUERY)
    options = [f"--tls-cert={pair[0]}", f"--tls-key={pair[1]}"]
    options += [f"--token-file={folder / 'full'}", f"--query-token-file={folder / 'query'}"]
    with WatchedServer(folder, *options, environment={"ILSTD_TOKEN": FROM_ENVIRONMENT}) as server:
        yield server


@pytest.fixture
def connect(guarded, pair):
    return lambda token, **more: ilstd.connect(
        guarded.address, **{"token": token, "tls": pair[0], **more}
    )


@pytest.mark.parametrize("token", [FULL, SECOND, FROM_ENVIRONMENT])
def test_a_full_token_teaches_and_a_query_token_only_asks(connect, name, token, tmp_path):
    with connect(token) as owner, connect(QUERY) as reader:
        session = owner.create_session(name, features=2, gamma=0.9)
        with session.writer() as writer:
            writer.add([1, 0], 2.0, None, terminated=True)
        seen = reader.session(name)
        assert seen.value([1, 0]) == seen.weights()[0] == session.value([1, 0]) > 0
        with unchanged(session):
            for call in (seen.writer, seen.reset, lambda: seen.save(tmp_path / "taken.npz")):
                with pytest.raises(ilstd.AccessDenied, match="may only query"):
                    call()
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", METHODS)
def test_every_call_checks_the_token_before_all_else(guarded, pair, method):
    def outcome(authorization):
        headers = [("authorization", authorization)] if authorization else []
        try:
            with translated():
                list(channel.stream_stream(PREFIX + method)(iter([b"\xff"]), metadata=headers))
        except ilstd.Error as error:
            assert not any(token in str(error) for token in (FULL, QUERY, WRONG))
            return type(error)
        return None

    admitted = ilstd.InvalidInput  # The request is only then found to be nonsense.
    credentials = grpc.ssl_channel_credentials(pair[0].read_bytes())
    with grpc.secure_channel(guarded.address, credentials) as channel:
        for bad in ("", "Bearer", f"Bearer {WRONG}", f"Bearer {FULL[:-1]}", f"Basic {FULL}", FULL):
            assert outcome(bad) is Unauthenticated
        assert outcome(f"Bearer {FULL}") is outcome(f"bearer {FULL}") is admitted
        assert outcome(f"Bearer {QUERY}") is (admitted if method in QUERIES else ilstd.AccessDenied)


def test_health_needs_no_token(connect):
    with connect(None) as client:
        client.wait_until_ready(60)
        with pytest.raises(Unauthenticated):
            client.sessions()


def test_plain_text_and_an_untrusted_certificate_get_nowhere(connect, tmp_path):
    for tls in (None, True, make_certificate(tmp_path)[0]):
        with connect(FULL, tls=tls, retry_for=0) as client, pytest.raises(ilstd.Unavailable):
            client.sessions()


def test_tokens_are_in_no_log_metric_or_file(guarded, connect, name):
    for token in (WRONG, QUERY):
        with connect(token) as client, pytest.raises(ilstd.AccessDenied):
            client.create_session(name, features=2, gamma=0.9)
    with connect(FULL) as client:
        client.create_session(name, features=2, gamma=0.9).checkpoint()
    assert "refused" in guarded.log
    written = [guarded.log.encode(), guarded.scrape().encode()]
    written += [path.read_bytes() for path in guarded.data_dir.rglob("*") if path.is_file()]
    written.append(repr(Config(tokens=(FULL,), query_tokens=(QUERY,))).encode())
    for token in (FULL, SECOND, FROM_ENVIRONMENT, QUERY, WRONG):
        assert not any(token.encode() in text for text in written)


@pytest.mark.parametrize("option", ["listen", "metrics"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1"])
def test_beyond_loopback_takes_tls_and_a_token_or_insecure(option, host):
    """This only asks the rule, and opens no socket."""
    where, tls = {option: f"{host}:1"}, {"tls_cert": Path("c"), "tls_key": Path("k")}
    for too_little in ({}, tls, {"tokens": (FULL,)}):
        with pytest.raises(ilstd.InvalidInput, match=f"--{option} .* --insecure"):
            check_exposure(Config(**where, **too_little))
    for enough in ({"insecure": True}, {**tls, "tokens": (FULL,)}, {**tls, "query_tokens": ("q",)}):
        check_exposure(Config(**where, **enough))
    for local in ("127.0.0.1", "127.0.0.2", "[::1]", "localhost"):
        check_exposure(Config(**{option: f"{local}:1"}))


def test_a_server_that_is_set_up_wrongly_does_not_start(pair, tmp_path):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "spaced").write_text(f"{FULL} {SECOND}")
    for options, report in [
        # An address that is reserved for examples, and so could not be listened on anyway.
        (["--listen", "192.0.2.1:0"], "beyond loopback"),
        (["--tls-cert", pair[0]], "go together"),
        (["--tls-cert", pair[0], "--tls-key", make_certificate(tmp_path)[1]], "not a matching"),
        (["--token-file", tmp_path / "empty"], "holds no token"),
        (["--token-file", tmp_path / "spaced"], "no spaces"),
    ]:
        done = ilstd_command(
            "serve", *FREE_PORTS, "--data-dir", tmp_path / "data", *options, status=1
        )
        assert report in done.stderr and FULL not in done.stderr
    assert not (tmp_path / "data").exists()
