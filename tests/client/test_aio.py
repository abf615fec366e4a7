import asyncio
import inspect
import pickle

import numpy as np
import pytest

import ilstd
from ilstd import aio, sparse
from ilstd.stream import outbox
from tests.support.proxy import Proxy
from tests.support.servers import served_bits
from tests.support.streams import learnt_bits, random_stream

SETTINGS = {"features": 12, "gamma": 0.9, "lam": 0.5}


@pytest.mark.parametrize("kind", ["Client", "Session", "Writer", "connect"])
def test_it_offers_all_that_the_blocking_client_does(kind):
    blocking, awaited = getattr(ilstd, kind), getattr(aio, kind)
    public = [name for name in dir(blocking) if not name.startswith("_")]
    assert [name for name in public if not hasattr(awaited, name)] == []
    pairs = [(getattr(blocking, name), getattr(awaited, name)) for name in public]
    for theirs, ours in pairs or [(blocking, awaited)]:
        if callable(theirs):
            assert inspect.signature(ours).parameters.keys() == (
                inspect.signature(theirs).parameters.keys()
            )


def test_it_gives_the_bits_and_values_of_an_evaluator(server, client, name, tmp_path):
    stream, evaluator = random_stream(0, 400, 12), ilstd.Evaluator(**SETTINGS)

    async def main():
        async with aio.connect(server.address) as awaited:
            session = await awaited.create_session(name, **SETTINGS)
            async with session.writer() as writer:
                for t in range(300):
                    options = {key: column[t].item() for key, column in stream.options.items()}
                    row = stream.phi[t], stream.reward[t], stream.next_phi[t]
                    method = "add" if t % 50 else "step"
                    expected = getattr(evaluator, method)(*row, **options)
                    assert await getattr(writer, method)(*row, **options) == expected
                replayed = await stream.feed(writer, 300, 350, "replay")
                assert replayed.tolist() == stream.feed(evaluator, 300, 350, "replay").tolist()
                await stream.feed(writer, 350), stream.feed(evaluator, 350)
                with pytest.raises(ilstd.InvalidInput, match="index 12"):
                    await writer.add(sparse([12]), 0.0, sparse([0]))
                await writer.flush()
                assert writer.durable == (await session.stats()).steps == 400
            values = await asyncio.gather(*(session.value(phi) for phi in stream.phi[:50]))
            assert values == evaluator.values(stream.phi[:50]).tolist()
            assert await pickle.loads(pickle.dumps(session)).columns is None
            await session.save(tmp_path / "saved")
            copy = await awaited.restore_session(f"{name}-copy", tmp_path / "saved")
            merged = await awaited.merge_sessions(f"{name}-both", [session, copy])
            assert (await merged.stats()).steps == 800
            assert name in [each.name for each in await awaited.sessions()]
            await awaited.delete_session(copy.name)
            with pytest.raises(ilstd.NotFound):
                await copy.writer()

    asyncio.run(main())
    assert served_bits(client.session(name)) == learnt_bits(evaluator)


def test_cancelled_tasks_lose_and_double_nothing(server, name, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_MESSAGES", 2)
    sizes = [1, 30, 9000]

    async def agent(writer, feature, added):
        while True:
            size = sizes[len(added) % 3]
            await writer.add_batch(sparse(np.full((size, 1), feature)), 1.0, None, terminated=True)
            added.append(size)
            await writer.flush() if len(added) % 5 == 0 else await asyncio.sleep(0)

    async def main():
        async with aio.connect(server.address) as client:
            session = await client.create_session(name, features=12, gamma=0.9)
            added = [[] for _ in range(12)]
            async with session.writer() as writer:
                tasks = [asyncio.create_task(agent(writer, n, added[n])) for n in range(12)]
                for task in tasks:
                    for _ in range(3):
                        await asyncio.sleep(0)
                    task.cancel()
                await asyncio.wait(tasks)
            assert all(task.cancelled() for task in tasks)
            assert (await session.coverage(np.eye(12))).tolist() == list(map(sum, added))

    asyncio.run(main())


def test_a_step_and_a_close_that_are_cancelled_in_an_outage_go_on(server, client, name):
    session = client.create_session(name, **SETTINGS)

    async def main(proxy):
        async with aio.connect(proxy.address) as far:
            writer = await (await far.session(name)).writer()
            proxy.deaf = True
            for call in (writer.step(sparse([1]), 1.0, sparse([2])), writer.close()):
                with pytest.raises(TimeoutError):  # So the event loop was never blocked.
                    await asyncio.wait_for(call, 0.02)
            proxy.cut()
        return writer.durable

    with Proxy(server.address) as proxy:
        assert asyncio.run(main(proxy)) == session.stats().steps == 1


def test_a_task_that_only_adds_lets_others_run(server, name):
    async def main():
        async with aio.connect(server.address) as client:
            session, count = await client.create_session(name, **SETTINGS), 0
            with pytest.raises(TimeoutError):
                async with session.writer() as writer, asyncio.timeout(0.01):
                    while True:
                        await writer.add(sparse([1]), 1.0, sparse([1]))
                        count += 1
            assert (await session.stats()).steps == count

    asyncio.run(main())
