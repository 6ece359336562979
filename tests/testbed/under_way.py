"""A job that is running before anyone looks at it, started by a user who is not root."""

import json
import os
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.commands import eventually
from tests.testbed import sshd, trial

ROUND_STEPS = 4  # After which its losses repeat.


@dataclass(frozen=True)
class UnderWay:
    folder: Path
    log: Path  # The first rank's.

    def steps(self):
        """When each ended, and its loss as printed."""
        lines = (line.split() for line in self.log.read_text().split("\n")[:-1])
        return [(float(words[0]), words[-1]) for words in lines if words[1:2] == ["step"]]

    def wait_for(self, more_steps):
        wanted = len(self.steps()) + more_steps
        try:
            eventually(lambda: len(self.steps()) >= wanted, 90)
        except AssertionError:
            raise AssertionError(self.log.read_text()) from None

    def step_seconds(self, span):
        """The mean, by the job's own clock."""
        return float(
            np.diff([end for end, _ in self.steps() if span.start <= end <= span.end]).mean()
        )


@contextmanager
def under_way(logins, folder, **job):
    cluster, job = logins.cluster, {"folder": str(folder), "steps": ROUND_STEPS, **job}
    folder.mkdir()
    for path in (folder, folder.parent):
        os.chown(path, sshd.UID, sshd.UID)
    with open(folder / "data.bin", "wb") as file:
        file.write(os.urandom(job.get("disk_bytes", 0)))
        os.fsync(file.fileno())
    with ExitStack() as stack:
        stack.callback(trial.set_caps, cluster, folder)
        for rank, host in enumerate(cluster.hosts):
            variables = {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
            variables |= {
                "RANK": rank,
                "WORLD_SIZE": 2,
                "MASTER_ADDR": "host0",
                "MASTER_PORT": 29500,
            }
            log = stack.enter_context(open(folder / f"{host}.log", "wb"))
            command = [sys.executable, Path(__file__).with_name("train_on.py"), json.dumps(job)]
            stack.callback(logins.start(host, command, variables, stdout=log, stderr=log).wait)
        stack.callback(logins.reset)
        running = UnderWay(folder, folder / "host0.log")
        running.wait_for(ROUND_STEPS)
        yield running
