"""Steps inferred from recorded watches of real jobs, against those jobs' own clocks.

`make testbed-unwrapped` renews the recordings. With `-s` the tests print each error.
"""

import json
import shutil

import numpy as np
import pytest

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from telemetry.text import report
from tests.testbed import kept
from tests.testbed.unwrapped import STEP_ENDS_FILE, WATCHES

# Steps need a clear silence between them (see docs/watch.md). Which jobs leave one depends on the
# speed of the machine that recorded them, so check this list after renewing the recordings.
WITH_RHYTHM = ("by-hand", "accumulation", "rotating-slow-rank", "slow-disk")
WITHOUT_RHYTHM = [name for name in WATCHES if name not in WITH_RHYTHM]


def replay(home):
    """Returns the diagnosis, and the mean step meanwhile by the job's own clock."""
    run = Recordings(home).load("job")
    start, end = run.clock.span
    ends = [
        each for each in json.loads((home / STEP_ENDS_FILE).read_text()) if start <= each <= end
    ]
    return diagnose(run), np.diff(ends).mean()


@pytest.mark.parametrize("name", WITH_RHYTHM)
def test_inferred_step_agrees_with_the_jobs_own_clock(name, tmp_path):
    found, truth = replay(kept.unpack(name, tmp_path, kept.WATCHES))
    assert found.steps_inferred
    print(f"\n{name}: {truth:.3f} s, off by {found.step_seconds.mean / truth - 1:+.1%}")
    assert found.step_seconds.mean == pytest.approx(truth, rel=0.1)
    assert "(inferred)" in report.render(found)


@pytest.mark.parametrize("name", WITHOUT_RHYTHM)
def test_nothing_is_inferred_from_unclear_traffic_and_a_log_is_advised(name, tmp_path):
    found, _ = replay(kept.unpack(name, tmp_path, kept.WATCHES))
    assert (found.steps_inferred, found.step_seconds.mean) == (False, None)
    assert "--log FILE" in " ".join(found.missing)


def test_one_node_is_enough_to_infer_the_steps_of_a_job_on_a_slow_disk(tmp_path):
    [other] = kept.unpack("slow-disk", tmp_path, kept.WATCHES).glob("runs/job/host0@*")
    shutil.rmtree(other)
    found, truth = replay(tmp_path)
    assert (found.verdict, found.cause, found.steps_inferred) == ("io", "disk", True)
    assert found.step_seconds.mean == pytest.approx(truth, rel=0.1)
