"""The writer's table, as stories. Together they make every move."""

import pytest

from ilstd.stream.states import MOVES, Action, Event, State, move

OPENING = "ATTEMPT_DUE:CONNECT"
STREAMING = f"{OPENING} OPENED:RESUME"
AWAY = f"{STREAMING} BROKE:BACK_OFF"
REOPENING = f"{AWAY} ATTEMPT_DUE:CONNECT"
LAST_ATTEMPT = f"{AWAY} DRAINED:CONNECT"
CLOSING = f"{STREAMING} DRAINED:SEND_CLOSE"
ENDS = "BROKE", "TURNED_AWAY", "REFUSED", "GAVE_UP"
BEFORE_CLOSING = "", OPENING, STREAMING, AWAY, REOPENING

STORIES = {
    "an ordinary life": [
        f"{STREAMING} ACKNOWLEDGED:SETTLE DRAINED:SEND_CLOSE ACKNOWLEDGED:FINISH CLOSED"
    ],
    "it changes streams without a pause": [
        f"{OPENING} MOVED:CONNECT OPENING",
        *(f"{start} MOVED:CONNECT REOPENING" for start in (STREAMING, REOPENING)),
        *(f"{start} MOVED:CONNECT REOPENING_TO_CLOSE" for start in (LAST_ATTEMPT, CLOSING)),
    ],
    "a server that starts late is waited for": [f"{OPENING} BROKE:BACK_OFF {STREAMING} STREAMING"],
    "an outage is ridden out": [f"{REOPENING} BROKE:BACK_OFF {STREAMING} STREAMING"],
    "a full server fails a new writer, but not one that is coming back": [
        f"{OPENING} TURNED_AWAY:FINISH FAILED",
        f"{STREAMING} TURNED_AWAY:FINISH FAILED",
        f"{REOPENING} TURNED_AWAY:BACK_OFF AWAY",
    ],
    "a refusal is final": [
        f"{start} REFUSED:FINISH FAILED" for start in (OPENING, STREAMING, REOPENING)
    ],
    "giving up fails it": [f"{start} GAVE_UP:FINISH FAILED" for start in BEFORE_CLOSING],
    "a restore from a backup fails it, even while it closes": [
        f"{start} ROLLED_BACK:FINISH FAILED" for start in (OPENING, REOPENING, LAST_ATTEMPT)
    ],
    "a writer that the server never knew just ends": ["DRAINED:FINISH CLOSED"],
    "closing while away takes one attempt": [
        f"{start} OPENED:SEND_CLOSE CLOSING"
        for start in (LAST_ATTEMPT, f"{REOPENING} DRAINED:NOTHING", f"{OPENING} DRAINED:NOTHING")
    ],
    "once all is durable, nothing else can fail it": [
        f"{start} {end}:FINISH CLOSED" for start in (LAST_ATTEMPT, CLOSING) for end in ENDS
    ],
    "a writer that is to be resumed ends without telling the server": [
        f"{start} DETACHED:FINISH CLOSED" for start in BEFORE_CLOSING
    ],
}


def moves_of(story):
    *steps, end = story.split()
    state = State.NEW
    for event, action in (step.split(":") for step in steps):
        yield state, Event[event]
        state, done = move(state, Event[event])
        assert done is Action[action], (story, event)
    assert state is State[end], story


@pytest.mark.parametrize("title", STORIES)
def test_story(title):
    for story in STORIES[title]:
        assert list(moves_of(story))


def test_the_stories_make_every_move():
    made = {step for told in STORIES.values() for story in told for step in moves_of(story)}
    assert made == {(state, event) for state in State for event in MOVES[state]}


def test_late_events_change_nothing():
    assert move(State.STREAMING, Event.ATTEMPT_DUE) == (State.STREAMING, Action.NOTHING)
    for state in (State.CLOSED, State.FAILED):
        assert {move(state, event) for event in Event} == {(state, Action.NOTHING)}
