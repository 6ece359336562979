"""For the tests of real launchers: their recipes, a job, and ways to read what was recorded."""

import re
import subprocess
from pathlib import Path

from collectors import metrics
from telemetry import marks
from telemetry.stores.recordings.store import Recordings
from tests.commands import TELEMETRY
from tests.testbed import mpi, sshd

STEPS = 30
# It needs no install, as the hosts' Python is bare. A file named `fail-once` makes it do so.
TRAIN = f"""
import os, time, marks
for step in range({STEPS}):
    with marks.phase("compute"):
        time.sleep(0.02)
    marks.step()
    if step == 9 and os.path.exists("fail-once"):
        assert os.environ["TORCHELASTIC_RESTART_COUNT"] != "0"
os.write(1, b"trained\\n")
"""
# Each host keeps the core that the testbed gave it.
UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none"}


def recipe(heading):
    """A command from the manual, for the testbed's hosts."""
    page = (sshd.REPOSITORY / "docs/launchers.md").read_text()
    line = re.search(rf"^## {heading}\n.*?```sh\n(.*?)\n```", page, re.S | re.M)[1]
    return line.replace("gpu1", "host0").replace("gpu2", "host1")


class Site:
    """The user's view of the hosts, with empty homes but for `train.py`."""

    def __init__(self, logins, **variables):
        self.logins, self._variables = logins, UNBOUND | variables
        logins.reset()
        mpi.trust_each_other(logins)
        self.put("marks.py", Path(marks.__file__).read_text())
        self.put("train.py", TRAIN)

    def put(self, name, text):
        for host in self.logins.cluster.addresses:
            self.logins.write(host, name, text, 0o755)

    def put_telemetry_on_path(self):
        (self.logins.bin / "telemetry").symlink_to(TELEMETRY)

    def start(self, line, host="host0", **variables):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command, variables = ["bash", "-c", line], self._variables | variables
        return self.logins.start(host, command, variables, text=True, **pipes)

    def run(self, line, host="host0", status=0, **variables):
        return ended(self.start(line, host, **variables), status)

    def store(self, host="host0"):
        return Recordings(self.logins.home(host) / ".local/share/telemetry")

    def only_run(self, state="finished", attempts=1):
        [summary] = self.store().summaries([])
        assert (summary.state, summary.attempts) == (state, attempts)
        return self.store().load(summary.run_id)


def ended(process, status=0):
    output, errors = process.communicate(timeout=sshd.COMMAND_SECONDS)
    assert process.returncode == status, output + errors
    return subprocess.CompletedProcess(process.args, status, output, errors)


def verdicts(answer):
    """Their headings, as in "2 nodes, 4 ranks"."""
    return re.findall(r"   (\d+ nodes?(?:, \d+ ranks?)?), ", answer.stdout + answer.stderr)


def assert_has_counters(run):
    assert [node.name for node in run.nodes] == ["host0", "host1"]
    for node in run.nodes:
        names = {series.name for series in node.counters.traces}
        assert {metrics.LINK_BYTES.name, metrics.JOB_CPU_SECONDS.name} <= names


def assert_is_whole(run, ranks_each):
    """Every step of every rank, on its own node."""
    assert_has_counters(run)
    assert sorted(rank.node for rank in run.ranks) == sorted(["host0", "host1"] * ranks_each)
    steps = run.windows.groupby("rank")["step"].count().to_dict()
    assert steps == dict.fromkeys(range(2 * ranks_each), STEPS)
