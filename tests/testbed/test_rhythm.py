"""Inferred steps against real jobs' own clocks. With `-s` it prints the manual's figures."""

import pytest

from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from tests.testbed import sshd
from tests.testbed.cluster import STORE
from tests.testbed.scenarios import MEGABYTE
from tests.testbed.under_way import under_way

JOBS = {
    "ddp": {},
    "buckets": {"stem_passes": 8},
    "fsdp": {"sync": "fsdp"},
    "by-hand": {"sync": "by-hand"},
    "accumulation": {"accumulate": 3},
    "rotating-slow-rank": {"slow_rank": "rotating", "slow_passes": 10},
    "checkpoints": {"checkpoint_every": 3},
    "short-steps": {"batch": 64},
}
LINK_MEGABITS = (None, 120)

pytestmark = pytest.mark.extended


@pytest.mark.parametrize("name", JOBS)
def test_inferred_step_is_right_or_absent(name, cluster, disk):
    if reason := sshd.why_not():
        pytest.skip(reason)
    with (
        sshd.Logins(cluster) as logins,
        under_way(logins, disk / name, **JOBS[name]) as job,
    ):
        for host in cluster.hosts:
            cluster.cap_disk(host, job.folder, 8 * MEGABYTE)
        for megabits in LINK_MEGABITS:
            for host in cluster.hosts:
                cluster.cap_link(host, megabits)
            words = ["--hosts", "host[0-1]", "--for", "8s", "--run-id", str(megabits)]
            answer = logins.run(STORE, "telemetry", "watch", *words)
            assert answer.returncode == 0, answer.stderr
            run = Recordings(logins.home(STORE) / ".local/share/telemetry").load(str(megabits))
            found, truth = diagnose(run), job.step_seconds(run.clock.span)
            step = found.step_seconds.mean
            error = f"{step / truth - 1:+.1%}" if step else "not inferred"
            print(f"\n{name}, link cap {megabits}: {truth:.3f} s, {error}, {found.verdict}")
            assert step is None or step == pytest.approx(truth, rel=0.1)
            assert step or not (name == "by-hand" and megabits)
