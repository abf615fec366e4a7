"""Keys that gRPC cannot use are refused, and tokens and certificates change without a restart."""

import os
import signal
import time

import pytest

import ilstd
from ilstd_server.rpc.certificates import read_pair
from ilstd_server.rpc.renewal import Renewable
from tests.deploy.loopback import get
from tests.support.certificates import P256, make_certificate
from tests.support.programs import ilstd_command
from tests.support.servers import eventually

CURVE = "ec -pkeyopt ec_paramgen_curve:"


@pytest.mark.parametrize("kind", [P256, f"{CURVE}P-384", "rsa:2048"])
def test_the_usual_keys_are_taken(tmp_path, kind):
    certificate, key = make_certificate(tmp_path, kind)
    assert read_pair(certificate, key).pair == (key.read_bytes(), certificate.read_bytes())


@pytest.mark.parametrize(
    "names", ["DNS:a.test", "DNS:*.a.test", "IP:::1", "URI:spiffe://a.test/b", None]
)
def test_a_certificate_is_taken_whatever_it_names_and_without_its_root(tmp_path, names):
    issuer = make_certificate(tmp_path / "issuer")
    certificate, key = make_certificate(tmp_path / "server", names=names, issuer=issuer)
    assert read_pair(certificate, key).pair[1] == certificate.read_bytes()


@pytest.mark.parametrize(
    "kind",
    [
        "ed25519",
        "ed448",
        "rsa-pss",
        f"{CURVE}P-521",
        f"{CURVE}P-224",
        f"{CURVE}secp256k1",
        f"{CURVE}brainpoolP256r1",
        f"{P256} -pkeyopt ec_param_enc:explicit",
    ],
)
def test_a_key_that_grpc_cannot_use_is_refused(tmp_path, kind):
    with pytest.raises(ilstd.InvalidInput, match=r"key\.pem"):
        read_pair(*make_certificate(tmp_path, kind))


def test_an_expired_certificate_is_refused(tmp_path):
    pair = make_certificate(tmp_path, days=0)
    time.sleep(1.1)  # It expires in the second that it was made.
    with pytest.raises(ilstd.InvalidInput, match="expired"):
        read_pair(*pair)


def test_a_server_with_such_a_key_does_not_start(tmp_path):
    certificate, key = make_certificate(tmp_path, "ed25519")
    where = "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", f"--data-dir={tmp_path / 'data'}"
    done = ilstd_command("serve", *where, "--tls-cert", certificate, "--tls-key", key, status=1)
    assert "use an RSA key" in done.stderr


def test_a_file_that_is_still_being_written_is_not_taken_up(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    held = Renewable("text", [file], file.read_text)
    for text in ("n", "ne", "new"):
        file.write_text(text)
        held.look()
        assert held.value == "old"
    held.look()
    assert held.value == "new"


def test_a_pipe_is_read_once(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b"token")
    os.close(writing)
    (file := tmp_path / "pipe").symlink_to(f"/dev/fd/{reading}")
    held = Renewable("text", [file], file.read_text)
    held.look()
    held.look()
    os.close(reading)
    assert held.value == "token"


def test_a_running_server_takes_good_renewals_and_keeps_the_old_after_bad_ones(
    start_server, tmp_path
):
    secret = tmp_path / "secret"

    def mount(version, tokens, kind=P256, **more):
        """As Kubernetes updates a secret: a new folder, and a link that is swapped."""
        certificate, _ = make_certificate(tmp_path / version, kind)
        for file, text in {"tokens": tokens, **more}.items():
            (tmp_path / version / file).write_text(text)
        (tmp_path / "link").symlink_to(version)
        (tmp_path / "link").replace(secret)
        return certificate

    def admits(certificate, token):
        with ilstd.connect(server.address, tls=certificate, token=token, retry_for=0) as client:
            try:
                client.sessions()
            except (ilstd.AccessDenied, ilstd.Unavailable):
                return False
        return True

    first = mount("first", "one")
    files = f"--tls-cert={secret}/cert.pem", f"--tls-key={secret}/key.pem", f"--token-dir={secret}"
    server = start_server(*files)
    with ilstd.connect(server.address, tls=first, token="one", retry_for=1) as client:
        writer = client.create_session("kept", features=2, gamma=0.9).writer()
        writer.step([1, 0], 1.0, [0, 1])

        mount("bad", "two words", "ed25519")
        eventually(lambda: server.log.count("the old stays in use") == 2)
        assert "no spaces" in server.log and "use an RSA key" in server.log
        assert server.metric("renewal_failing") == 1
        assert admits(first, "one") and not admits(first, None)

        second = mount("second", "two", **{"query-tokens": "asks"})
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.log.count("renewed the") == 3)
        assert server.metric("renewal_failing") == 0
        assert admits(second, "two") and admits(second, "asks")
        assert not admits(second, "one") and not admits(first, "two")
        with pytest.raises((ilstd.AccessDenied, ilstd.Unavailable)):
            writer.step([0, 1], 1.0, [1, 0])
        assert "ilstd_serving 1" in get(server.metrics_address, "/metrics", tls=second)[1]


@pytest.mark.parametrize("revoke_all", [lambda file: file.write_text(""), os.unlink])
def test_a_revoked_token_ends_its_open_streams_and_no_others(start_server, tmp_path, revoke_all):
    (tokens := tmp_path / "tokens").write_text("revoked\nkept")
    server = start_server(f"--token-file={tokens}")
    with (
        ilstd.connect(server.address, token="revoked") as first,
        ilstd.connect(server.address, token="kept") as second,
    ):
        session = second.create_session("shared", features=2, gamma=0.9)
        revoked, kept = first.session("shared").writer(), session.writer()
        for writer in (revoked, kept):
            writer.step([1, 0], 1.0, [1, 0])
        tokens.write_text("kept")
        eventually(lambda: "has been revoked" in server.log)
        with pytest.raises(ilstd.AccessDenied):
            revoked.step([1, 0], 1.0, [1, 0])
        kept.step([1, 0], 1.0, [1, 0])
        kept.close()
        assert session.stats().steps == 3 and server.log.count("refused") == 1
        revoke_all(tokens)
        eventually(lambda: server.log.count("renewed the tokens") == 2)
        with pytest.raises(ilstd.AccessDenied):
            session.stats()
        with ilstd.connect(server.address) as nobody, pytest.raises(ilstd.AccessDenied):
            nobody.sessions()
