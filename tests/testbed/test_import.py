"""A job under real mpirun, known only by what it printed and by real nmon's files."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.commands import diagnosed, eventually, telemetry
from tests.testbed import mpi
from tests.testbed.sshd import Logins

JOB = Path(__file__).with_name("train_mpi.py")
PATTERN = r"finished batch (?P<step>\d+), loss (?P<loss>\S+)"
VARIABLES = ("OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", "MASTER_ADDR=host0", "MASTER_PORT=2950")


@pytest.fixture(scope="module")
def logins(cluster):
    if reason := mpi.why_not() or (None if shutil.which("nmon") else "this test needs nmon"):
        pytest.skip(reason)
    with Logins(cluster) as logins:
        mpi.trust_each_other(logins)
        yield logins


@contextmanager
def nmon(cluster, host, file):
    """It goes into the background, and prints its process id."""
    command = ["nmon", "-F", file, "-s", "1", "-c", "120", "-p"]
    with cluster.start(host, command, stdout=subprocess.PIPE) as started:
        pid = int(started.stdout.readline())
    try:
        eventually(lambda: file.exists() and "ZZZZ" in file.read_text())
        yield
    finally:
        os.kill(pid, signal.SIGUSR2)


@pytest.mark.parametrize(
    ("exchange", "megabits", "verdict"),
    [
        ("mpi", 70, "network"),
        ("mpi", None, "compute"),
        pytest.param("socket", 70, "network", marks=pytest.mark.extended),
        pytest.param("socket", None, "compute", marks=pytest.mark.extended),
    ],
)
def test_log_and_nmon_alone_give_the_verdict(exchange, megabits, verdict, logins, tmp_path):
    cluster = logins.cluster
    with ExitStack() as captures:
        for host in cluster.hosts:
            cluster.cap_link(host, megabits)
            captures.enter_context(nmon(cluster, host, tmp_path / f"{host}.nmon"))
        command = [*mpi.mpirun(cluster), "env", *VARIABLES, sys.executable, JOB, exchange, "9"]
        job = logins.run("host0", *command)
    assert job.returncode == 0, job.stderr
    (tmp_path / "nohup.out").write_text(job.stdout)

    files = [tmp_path / name for name in ("nohup.out", "host0.nmon", "host1.nmon")]
    imported = telemetry("import", "job", *files, "--pattern", PATTERN)
    assert imported.returncode == 0, imported.stderr
    found = diagnosed("job")
    assert (found["verdict"], found["confidence"]) == (verdict, "low"), found
    assert found["steps"]["last"] == len(job.stdout.splitlines())
    assert found["network"]["transmit_bytes_per_step"] == pytest.approx(4.3e6, rel=0.2)
