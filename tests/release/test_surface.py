"""What each release exposed is still there, and means the same. Additions are free."""

import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASES = [json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))]


def broken(part, today):
    """The promises of `part` that `today` does not keep, each as a sentence."""
    faults = []
    for release in RELEASES:
        for name, promised in release[part].items():
            if name not in today:
                faults.append(f"{name} is gone")
                continue
            for fact, value in promised.items():
                found = today[name].get(fact)
                if not KEEPS.get(fact, lambda old, new: old == new)(value, found):
                    faults.append(f"{name}: {fact} was {value}, and is {found}")
    return faults


def accepts_old_calls(old, new):
    """Whether every call that bound to the parameters `old` binds to `new` in the same way."""
    if new is None:
        return False
    old, new = ([_parameter(text) for text in each] for each in (old, new))
    defaults = {name: default for name, default, _ in new}
    takes_any_keyword = any(name.startswith("**") for name in defaults)
    for position, (name, default, keyword_only) in enumerate(old):
        if name.startswith("**"):
            kept = takes_any_keyword
        elif name not in defaults:
            kept = keyword_only and takes_any_keyword
        else:
            in_place = keyword_only or new[position : position + 1] == [
                (name, defaults[name], False)
            ]
            kept = in_place and default in (None, defaults[name])
        if not kept:
            return False
    required = {name for name, default in defaults.items() if default is None and name[0] != "*"}
    return required <= {name for name, _, _ in old}


def _parameter(text):
    name, _, default = text.removesuffix(" (keyword)").partition("=")
    return name, default or None, text.endswith(" (keyword)")


KEEPS = {
    "parameters": accepts_old_calls,
    "required": lambda old, new: old or not new,
    "repeats": lambda old, new: new or not old,
}


def test_python_names_and_arguments_are_kept():
    assert broken("python", surface.python_names()) == []


def test_commands_and_flags_are_kept():
    # --encoding now takes any of Python's names, which the tests of logs try.
    freed = {f"ilstd replay --encoding {name}": {} for name in ("latin-1", "utf-16", "utf-8")}
    raised = "ilstd serve --max-streams: default was 2048, and is 16384"
    assert set(broken("flags", surface.flags() | freed)) == {raised}


def test_calls_and_fields_of_the_protocol_are_kept():
    assert broken("protocol", surface.protocol()) == []


def test_metrics_and_json_keys_are_kept(server):
    assert broken("metrics", surface.metrics(server.address, server.metrics_address)) == []
    assert broken("json", surface.json_keys(server.address)) == []


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        (["a", "b=1", "c=2 (keyword)"], True),
        (["a=0", "b=1", "more=3", "c=2"], True),
        (["a", "b=1", "**keywords"], True),
        (["a", "b=1"], False),
        (["renamed", "b=1", "c=2 (keyword)"], False),
        (["a", "more=3", "b=1", "c=2 (keyword)"], False),
        (["a", "b=1 (keyword)", "c=2 (keyword)"], False),
        (["a", "b=5", "c=2 (keyword)"], False),
        (["a", "b=1", "c=2 (keyword)", "needed (keyword)"], False),
    ],
)
def test_only_a_signature_that_takes_the_old_calls_counts_as_kept(new, kept):
    assert accepts_old_calls(["a", "b=1", "c=2 (keyword)"], new) == kept
