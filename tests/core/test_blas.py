"""BLAS is held to one thread, whichever thread asks."""

from concurrent.futures import ThreadPoolExecutor

import threadpoolctl

from ilstd_core import blas


def threads():
    pools = threadpoolctl.threadpool_info()
    return [each["num_threads"] for each in pools if each["user_api"] == "blas"]


def held():
    with blas.one_thread():
        return threads()


def test_a_second_thread_gets_one_thread_too_and_puts_the_number_back():
    first, before = held(), threads()
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(held).result()) == set(first) == {1}
    assert threads() == before
