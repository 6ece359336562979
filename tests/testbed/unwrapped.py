"""Records real jobs from outside, for tests to replay: by `telemetry watch`, or by node_exporter.

What these recordings show varies with the machine's timing, so their tests do not run live.
"""

import argparse
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.testbed import kept, sshd, trial
from tests.testbed.cluster import STORE, Cluster
from tests.testbed.scenarios import MEGABYTE, scenarios
from tests.testbed.under_way import under_way
from tests.testbed.watched import NODE_EXPORTER, Watched

STEP_ENDS_FILE = "step-ends.json"  # The truth: when each step ended, by the job's own clock.


@dataclass(frozen=True)
class WatchedJob:
    job: dict = field(default_factory=dict)
    link_megabits: float | None = None
    disk_bytes_per_second: float = 8 * MEGABYTE


WATCHES = {
    "ddp": WatchedJob(),
    "ddp-capped": WatchedJob(link_megabits=120),
    "buckets": WatchedJob({"stem_passes": 8}, link_megabits=120),
    "by-hand": WatchedJob({"sync": "by-hand"}, link_megabits=120),
    "accumulation": WatchedJob({"accumulate": 3}),
    "rotating-slow-rank": WatchedJob({"slow_rank": "rotating", "slow_passes": 10}),
    "checkpoints": WatchedJob({"checkpoint_every": 3}, link_megabits=120),
    "slow-disk": WatchedJob(
        {"batch": 1280, "disk_bytes": MEGABYTE, "workers": 1}, disk_bytes_per_second=1.7 * MEGABYTE
    ),
    "fsdp": WatchedJob({"sync": "fsdp"}, link_megabits=120),
    "short-steps": WatchedJob({"batch": 64}),
}
# Scenarios, each with a number of steps that lasts about 15 s.
NODE_EXPORTER_STEPS = {"link-ddp": 24, "rotating-slow-rank": 50}


def record_watch(name, cluster, folder):
    case, home = WATCHES[name], folder / "job" / "home"
    with sshd.Logins(cluster) as logins, under_way(logins, home.parent, **case.job) as job:
        for host in cluster.hosts:
            cluster.cap_disk(host, job.folder, case.disk_bytes_per_second)
            cluster.cap_link(host, case.link_megabits)
        job.wait_for(3)  # A loader has two batches in hand.
        command = ["telemetry", "watch", "--hosts", "host[0-1]", "--for", "8s", "--run-id", "job"]
        answer = logins.run(STORE, *command, environment={"TELEMETRY_HOME": home})
        assert answer.returncode == 0, answer.stderr
        (home / STEP_ENDS_FILE).write_text(json.dumps([end for end, _ in job.steps()]))
    shutil.rmtree(home / "cache", ignore_errors=True)
    kept.keep(name, home, kept.WATCHES)


def record_node_exporter(name, cluster, folder):
    home, scenario = folder / "archive", scenarios("small")[name]
    with Watched(cluster, folder, [NODE_EXPORTER]) as watched:
        result = trial.run(cluster, scenario, folder / "job", steps=NODE_EXPORTER_STEPS[name])
        flags = watched.while_stepping(result.home)
        said = watched.telemetry(NODE_EXPORTER, "archive", "job", *flags, home=home)
    assert "is saved in" in said, (folder / "log").read_text()
    kept.keep(name, home, kept.NODE_EXPORTER_ARCHIVES)


def main():
    recorders = {f"watch/{name}": record_watch for name in WATCHES}
    recorders |= {f"node_exporter/{name}": record_node_exporter for name in NODE_EXPORTER_STEPS}
    parser = argparse.ArgumentParser(prog="python -m tests.testbed.unwrapped", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(recorders)}")
    names = parser.parse_args().names or list(recorders)
    if unknown := set(names) - set(recorders):
        parser.error(f"no recording {unknown}; choose from {', '.join(recorders)}")
    if reason := sshd.why_not():
        sys.exit(reason)
    for name in names:
        with Cluster() as cluster, tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            recorders[name](name.partition("/")[2], cluster, Path(folder))
        print(f"recorded {name}", flush=True)


if __name__ == "__main__":
    main()
