import itertools
from types import SimpleNamespace

import pytest

import ilstd


@pytest.fixture(params=["embedded", "served"])
def make(request):
    """Makes something to feed, and a way to ask it once all is learnt."""

    def embedded(**settings):
        evaluator = ilstd.Evaluator(**settings)
        return SimpleNamespace(feed=evaluator, ask=lambda: evaluator)

    def served(**settings):
        client, name = request.getfixturevalue("client"), request.getfixturevalue("name")
        session = client.create_session(f"{name}-{next(numbers)}", **settings)
        writer = session.writer()
        return SimpleNamespace(feed=writer, ask=lambda: writer.flush() or session)

    numbers = itertools.count()
    return {"embedded": embedded, "served": served}[request.param]
