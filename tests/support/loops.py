"""Tests of what lives on an event loop."""

import asyncio
import functools


def on_a_loop(test):
    """Run an async test, for far longer than any machine should need."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


async def until(holds):
    while not holds():
        await asyncio.sleep(0.002)
