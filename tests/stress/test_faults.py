"""Each allocation, thread and write of a job fails in turn, and it is killed before each write.

Of allocations with the same callers only the first fails, unless TILEWISE_EVERY_ALLOCATION is set.
"""

import os
import signal
from collections import Counter
from contextlib import closing

import pytest
from faults import ALLOCATION, ALLOCATION_AND_RETRY, KILL, NOT_EXCEPTION_SAFE, THREAD, WRITE, Faults
from jobs import READING, WRITING
from scene import Scene

MOST_TOLD = 40
SOME_SLOW = [
    name if name in ("zarr", "hdf5") else pytest.param(name, marks=pytest.mark.slow)
    for name in WRITING
]
# These may crash, or give another reason, when malloc fails within them.
CARELESS = ("opj_", "H5", "libhdf5", "blosc_decompress")


@pytest.fixture
def each_call(tilewise, tmp_path_factory):
    """Spoils each call of a kind, and gathers what `judge` finds wrong with the outcomes."""
    if not tilewise.measures_memory:
        pytest.skip("sanitizers replace the same functions")

    def sweep(job, kind, judge, threads=1):
        scene = Scene(tilewise, job, tmp_path_factory.mktemp("spare"), threads)
        wrongs, statuses = [], Counter()
        with closing(Faults(tilewise, scene.command, tmp_path_factory.mktemp("logs"))) as faults:
            scene.restore()
            sound = faults.run(kind)
            assert (sound.status, scene.look()) == (0, scene.after)
            every = kind != ALLOCATION_AND_RETRY or os.environ.get("TILEWISE_EVERY_ALLOCATION")
            for number in range(1, sound.calls + 1) if every else sound.novel:
                scene.restore()
                outcome = faults.run(kind, number)
                statuses[outcome.status] += 1
                if wrong := judge(scene, outcome, faults, number):
                    wrongs.append(f"call {number}: {wrong}, after {faults.way()}")
                if len(wrongs) == MOST_TOLD:
                    break
        print(f"{statuses.total()} calls, by exit status: {dict(statuses)}")
        assert not wrongs, "\n".join(wrongs)
        assert statuses[0] < statuses.total()

    return sweep


def failure_with(words):
    """A run either succeeds after all, or says why not in a line and leaves all as it was."""

    def judge(scene, outcome, *_):
        if outcome.status == 0:
            return (wrong := scene.unfinished()) and f"it succeeded, but for {wrong}"
        if spoiled := scene.spoiled():
            return f"it spoiled {spoiled}"
        lines = outcome.errors
        most = 2 if scene.command.startswith("batch") else 1  # A file's, and the whole run's.
        is_clear = 0 < len(lines) <= most and all(words in line for line in lines)
        if outcome.status != 1 or not is_clear:
            return f"status {outcome.status}: {lines}"
        return scene.litter() and f"it left {scene.litter()}"

    return judge


@pytest.mark.parametrize("name", SOME_SLOW)
def test_each_write_fails(each_call, name):
    each_call(WRITING[name], WRITE, failure_with("free space"))


@pytest.mark.parametrize("name", SOME_SLOW)
def test_a_kill_before_each_write(each_call, name):
    def judge(scene, outcome, faults, _):
        assert outcome.status == -signal.SIGKILL
        if spoiled := scene.spoiled():
            return f"it spoiled {spoiled}"
        again = faults.run(KILL)
        wrong = scene.unfinished() or scene.found.keys() - scene.after.keys()
        return (again.status or wrong) and f"the next run: {again.errors} {wrong}"

    each_call(WRITING[name], KILL, judge)


@pytest.mark.parametrize("name", ["zarr", "scores", "batch", "train"])
def test_each_thread_is_refused(each_call, name):
    each_call(WRITING[name], THREAD, failure_with("refused a thread"), threads=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITING | READING)
def test_each_allocation_fails(each_call, name):
    """With its retry, so that the program's reserve does not hide what a library's user meets."""
    is_wrong = failure_with("memory")

    def judge(scene, outcome, faults, number):
        wrong = is_wrong(scene, outcome)
        way = faults.way() if wrong and outcome.status != 0 else ""
        if any(name in way for name in CARELESS):
            return scene.spoiled() and "it spoiled a result"
        if any(name in way for name in NOT_EXCEPTION_SAFE):
            scene.restore()
            return is_wrong(scene, faults.run(ALLOCATION, number))
        return wrong

    each_call((WRITING | READING)[name], ALLOCATION_AND_RETRY, judge)
