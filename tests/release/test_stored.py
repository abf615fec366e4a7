"""What each release since 1.1.0 stored opens whole, and so does what today's code stores."""

import re
import tarfile

import numpy as np
import pytest

import ilstd
from tests.release import stored
from tests.release.record import HERE, VERSION
from tests.support.programs import ilstd_command
from tests.support.servers import WatchedServer

RELEASES = sorted(path.parent.name for path in HERE.glob("*/answers.npz"))


@pytest.fixture(scope="module", params=dict.fromkeys([*RELEASES, VERSION]))
def folder(request, tmp_path_factory):
    if request.param in RELEASES:
        return HERE / request.param
    stored.record(fresh := tmp_path_factory.mktemp("release") / request.param)
    return fresh


def recorded(folder):
    answers = dict(np.load(folder / "answers.npz"))
    return answers, sorted({name.partition("/")[0] for name in answers if "/" in name})


def check(target, answers, case, moment):
    found = stored.answers(target, answers, case)
    np.testing.assert_array_equal(found["counts"][:2], answers[f"{case}/{moment}/counts"][:2])
    expected = answers[f"{case}/{moment}/values"]
    if moment == "saved":  # Another kind of processor may sum in another order.
        np.testing.assert_allclose(found["values"], expected, 1e-9, 1e-9, err_msg=case)
        assert np.isfinite(found["policy_value"]).all()
    else:  # How a session goes on learning is free to change, but not what it is about.
        np.testing.assert_allclose(found["values"], expected, rtol=0.25, err_msg=case)


@pytest.mark.slow
def test_each_checkpoint_answers_as_it_did_and_goes_on_learning(folder):
    answers, cases = recorded(folder)
    for case in cases:
        evaluator = ilstd.Evaluator.load(folder / f"{case}.npz")
        check(evaluator, answers, case, "saved")
        stored.feed(evaluator, answers, case, stored.HALF, stored.ROWS)
        check(evaluator, answers, case, "final")


@pytest.mark.slow
def test_a_killed_servers_journal_is_replayed_whole(folder, tmp_path):
    answers, cases = recorded(folder)
    with tarfile.open(folder / "killed.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with WatchedServer(tmp_path) as server, ilstd.connect(server.address) as client:
        assert [each.name for each in client.sessions()] == cases
        for case in cases:
            check(session := client.session(case), answers, case, "final")
            evaluator = ilstd.Evaluator.load(folder / f"{case}.npz")
            stored.feed(evaluator, answers, case, stored.HALF, stored.ROWS)
            served, embedded = (
                stored.answers(each, answers, case) for each in (session, evaluator)
            )
            np.testing.assert_allclose(served["values"], embedded["values"], 1e-6, err_msg=case)


@pytest.mark.long
@pytest.mark.slow
def test_a_backup_is_restored_with_the_values_that_it_had(folder, tmp_path):
    answers, cases = recorded(folder)
    with tarfile.open(folder / "backup.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    ilstd_command("restore", tmp_path / "backup", "--data-dir", tmp_path / "data")
    with WatchedServer(tmp_path) as server, ilstd.connect(server.address) as client:
        assert [each.name for each in client.sessions()] == cases
        for case in cases:
            found = stored.answers(client.session(case), answers, case)
            assert found["counts"][0] == stored.ROWS
            expected = np.load(tmp_path / "values.npz")[case]
            np.testing.assert_allclose(found["values"], expected, 1e-9, 1e-9, err_msg=case)


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("CHANGELOG.md", r"(?s)\A.*?\n## ([\d.]+)\n"),
        ("deploy/helm/ilstd/Chart.yaml", r'(?m)^(?:version|appVersion): "?([\d.]+)'),
        ("deploy/compose/compose.yaml", r"image: ilstd:([\d.]+)"),
        ("deploy/docker/Dockerfile", r"-t ilstd:([\d.]+)"),
        ("docs/operations.md", r" ilstd:(\d+\.[\d.]+)"),
    ],
)
def test_the_version_is_the_same_everywhere(path, pattern):
    assert set(re.findall(pattern, (HERE.parents[1] / path).read_text("utf-8"))) == {VERSION}
