"""Release 1.0.0's own client, taken from its commit, against today's server."""

from pathlib import Path

from tests.release.source import PROGRAM, python


def test_an_old_program_learns_the_same_with_the_old_client_and_the_new(release, server, name):
    old = python(PROGRAM, server.address, f"{name}-old", source=release)
    new = python(PROGRAM, server.address, f"{name}-new")
    assert Path(old["package"]).is_relative_to(release)
    assert old["learnt"] == new["learnt"]
    assert old["learnt"]["refusals"] == ["NotFound", "AlreadyExists", "InvalidInput"]


def test_the_old_command_lists_sessions_with_settings_that_it_does_not_know(
    release, server, client, name
):
    kinds = {"plain": {"features": 3}}
    names = {client.create_session(f"{name}-{k}", gamma=0.9, **v).name for k, v in kinds.items()}
    command = "-m", "ilstd_cli", "sessions", "--json", "--server", server.address
    assert names <= {session["name"] for session in python(*command, source=release)}
