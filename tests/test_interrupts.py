"""Ctrl-C is held back until a block ends, and only where that does no harm."""

# ruff: noqa: PT012 (what happens inside each block before it raises is the point)
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortexbp._util.interrupts import deferred_interrupt


@pytest.fixture(autouse=True)
def default_handler():
    """Shells start background jobs with Ctrl-C ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def press():
    signal.raise_signal(signal.SIGINT)


def test_the_block_finishes_before_the_interrupt_is_raised():
    seen = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupt() as pressed:
        seen.append(pressed())
        press()
        seen.append(pressed())
    assert seen == [False, True]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_press_raises_at_once():
    seen = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupt():
        press()
        seen.append("first")
        press()
        seen.append("second")
    assert seen == ["first"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_outermost_block_raises():
    seen = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupt():
        press()
        with deferred_interrupt() as pressed:
            seen.append(pressed())
        seen.append("after")
    assert seen == [True, "after"]


def test_a_handler_of_the_users_own_is_left_in_charge():
    calls = []
    signal.signal(signal.SIGINT, lambda *_: calls.append("called"))
    with deferred_interrupt() as pressed:
        press()
        assert calls == ["called"]
        assert not pressed()


def test_other_threads_may_use_it():
    def work():
        with deferred_interrupt() as pressed:
            return pressed()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() is False
