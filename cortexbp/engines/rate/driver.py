"""Running an experiment: its limits, its blocks of trials, threads, and the fall-back on wide numbers."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from cortexbp._util.progress import Progress
from cortexbp.engines.rate.chunks import InterruptedOutOfRange
from cortexbp.engines.rate.job import Job, Leg, Report
from cortexbp.engines.rate.numbers import PLAIN, TRIAL_LANES, WIDE, Numbers
from cortexbp.engines.rate.plans import FOREVER
from cortexbp.engines.rate.result import RateRun
from cortexbp.engines.rate.setup import Setup
from cortexbp.engines.rate.team import thread_count
from cortexbp.results import Interrupted
from cortexbp.run.experiment import Experiment
from cortexbp.run.recording import require_room
from cortexbp.run.timeline import INSTANT, Timeline

# Below this many nanoseconds, a job is mostly Python, and threads would only fight over the interpreter.
_LEAST_WORK_FOR_THREADS = 150_000
_USUAL_SWEEPS = 30


def run_rates(experiment: Experiment) -> RateRun:
    setup = Setup(experiment)
    leg = next_leg(setup, experiment.timeline, 0.0, 0, experiment.duration, experiment.max_sweeps)
    size = setup.numbers.most_trials
    blocks = [range(start, min(start + size, setup.trials)) for start in range(0, setup.trials, size)]
    return run_legs(experiment, setup, blocks, (leg,))


def next_leg(
    setup: Setup, timeline: Timeline, now: float, sweeps: int, duration: float | None, max_sweeps: int | None
) -> Leg:
    """The limits for going on from `now` seconds and `sweeps` sweeps. Refuses a recording that would not fit."""
    recipe, tol = setup.recipe, setup.experiment.tol if duration is None else 0.0
    known_length = duration is not None or max_sweeps is not None or not tol
    if max_sweeps is None and duration is None:
        # News may have to cross the whole graph, one factor in each sweep, after the last change.
        last_change = max(now, setup.last_change(timeline))
        allowance = (1000 + 2 * min(setup.wiring.factors, 2000)) * recipe.slowness
        max_sweeps = math.ceil(min(allowance + (last_change - now) / recipe.sweep_time, recipe.most_sweeps))
    until = math.inf if duration is None else now + duration
    limit = FOREVER if max_sweeps is None else min(sweeps + max_sweeps, FOREVER)
    frames = 0
    if setup.frame_time:
        frames = int((min(until, limit * recipe.sweep_time) + INSTANT) / setup.frame_time) + 1
        require_room(setup.trials, frames if known_length else min(frames, _USUAL_SWEEPS), setup.recorded_units + 1)
    return Leg(timeline, until, limit, tol, frames=0 if tol else frames + 2)


def _trials(block: Job | range) -> range:
    return block.trials if isinstance(block, Job) else block


class _Work:
    """Takes each block of trials through every leg. `jobs` holds those begun, by their first trial."""

    def __init__(self, setup: Setup, legs: Sequence[Leg], progress: Progress) -> None:
        self.setup, self.legs, self.progress = setup, legs, progress
        self.jobs: dict[int, Job] = {}
        self.stop = Event()

    def finish(self, block: Job | range, legs: Sequence[Leg], report: Report, numbers: Numbers | None = None) -> None:
        trials = _trials(block)
        numbers = block.numbers if isinstance(block, Job) else numbers or self.setup.numbers
        try:
            job = self.jobs[trials[0]] = block if isinstance(block, Job) else Job(self.setup, block, numbers)
            for leg in legs[job.legs :]:
                job.run(leg, report)
        except InterruptedOutOfRange:
            del self.jobs[trials[0]]
            raise
        except FloatingPointError:
            self.jobs.pop(trials[0], None)
            # It may be one lane alone that needs wide numbers.
            for trial in trials:
                self.finish(range(trial, trial + 1), legs, report, PLAIN if numbers is TRIAL_LANES else WIDE)

    def drain(self, blocks: deque[Job | range]) -> None:
        leg, shown = self.legs[-1], 0.0

        def report(job: Job) -> None:
            nonlocal shown
            share = len(job.trials) * max(job.clock["time"] / leg.until, job.clock["sweeps"] / max(leg.sweeps, 1))
            self.progress.advance(share - shown)
            shown = share
            if self.stop.is_set():
                raise KeyboardInterrupt

        while blocks and not self.stop.is_set():
            try:
                block, shown = blocks.popleft(), 0.0
            except IndexError:  # Another thread took the last.
                return
            self.finish(block, self.legs, report)
            self.progress.advance(len(_trials(block)) - shown)

    def run(self, blocks: Sequence[Job | range]) -> None:
        queue, leg = deque(blocks), self.legs[-1]
        sweeps = _USUAL_SWEEPS if leg.tol else min(leg.sweeps, leg.until / self.setup.recipe.sweep_time)
        helpers = min(thread_count(), len(blocks)) - 1 if len(blocks) > 1 else 0
        if not helpers or sweeps * self.setup.sweep_work < _LEAST_WORK_FOR_THREADS:
            return self.drain(queue)
        with ThreadPoolExecutor(helpers) as pool:
            try:
                futures = [pool.submit(self.drain, queue) for _ in range(helpers)]
                self.drain(queue)
                for future in futures:
                    future.result()
            finally:
                self.stop.set()


def run_legs(experiment: Experiment, setup: Setup, blocks: Sequence[Job | range], legs: Sequence[Leg]) -> RateRun:
    """`blocks` are trials that have not begun, or jobs that have finished the earlier legs."""
    with Progress("settling", setup.trials, experiment.progress) as progress:
        work = _Work(setup, legs, progress)
        try:
            work.run(blocks)
        except KeyboardInterrupt:
            if not any(job.clock["updates"] for job in work.jobs.values()):
                raise
            raise Interrupted(_partial_run(experiment, work, blocks)) from None
    return RateRun(experiment, [work.jobs[first] for first in sorted(work.jobs)], tuple(legs))


def _partial_run(experiment: Experiment, work: _Work, blocks: Sequence[Job | range]) -> RateRun:
    """Close every job where it stands."""
    *earlier, last = work.legs
    begun = {trial for job in work.jobs.values() for trial in job.trials}
    waiting: list[Job | range] = []
    for block in blocks:
        missing = [trial for trial in _trials(block) if trial not in begun]
        waiting += [block] if len(missing) == len(_trials(block)) else [range(trial, trial + 1) for trial in missing]
    halts = [leg._replace(sweeps=0, wakes=False) for leg in work.legs]
    for block in [*work.jobs.values(), *waiting]:
        work.finish(block, halts, lambda _: None)
    # A resumed trial that falls back on wide numbers replays this leg, as far as it really went.
    last = last._replace(sweeps=max(int(job.clock["sweeps"]) for job in work.jobs.values()), frames=0)
    return RateRun(experiment, [work.jobs[first] for first in sorted(work.jobs)], (*earlier, last), interrupted=True)
