"""The writer's table, as stories. Together they make every move."""

import pytest

from ilstd.stream.states import MOVES, Event, State

OPENING = "ATTEMPT_DUE"
STREAMING = f"{OPENING} OPENED"
CLOSING = f"{STREAMING} DRAINED"
ON_A_STREAM = OPENING, STREAMING, CLOSING

STORIES = {
    "an ordinary life": [f"{CLOSING} STOPPED ENDED"],
    "it changes streams without a pause": [f"{start} MOVED OPENING" for start in ON_A_STREAM],
    "an outage is ridden out": [f"{start} BROKE {STREAMING} STREAMING" for start in ON_A_STREAM],
    "it can end at any point": [f"{start} STOPPED ENDED" for start in ("", *ON_A_STREAM)],
}


def moves_of(story):
    *events, end = story.split()
    state = State.AWAY
    for event in events:
        yield state, Event[event]
        state = MOVES[state][Event[event]]
    assert state is State[end], story


@pytest.mark.parametrize("title", STORIES)
def test_story(title):
    for story in STORIES[title]:
        assert list(moves_of(story))


def test_the_stories_make_every_move():
    made = {step for told in STORIES.values() for story in told for step in moves_of(story)}
    assert made == {(state, event) for state in State for event in MOVES[state]}


def test_late_events_change_nothing():
    assert Event.ATTEMPT_DUE not in MOVES[State.STREAMING]
    assert not MOVES[State.ENDED]
