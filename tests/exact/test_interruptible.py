import time

import pytest

from cortexbp.exact.interruptible import run_interruptibly


def test_progress_is_reported_during_a_long_call_and_adds_up():
    reports = []

    def call(signals):
        signals[1] = 3
        while 3 not in reports:
            time.sleep(0.01)
        signals[1] = 10
        return "done"

    assert run_interruptibly(call, 60, reports.append) == "done"
    assert sum(reports) == 10


def test_an_interrupt_stops_a_long_call():
    def call(signals):
        while not signals[0]:
            time.sleep(0.01)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(call, 60, interrupt)
