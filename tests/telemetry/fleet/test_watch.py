"""`telemetry watch --hosts`, through real logins to hosts that have only a bare Python."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest

from collectors.metrics import JOB_CPU_SECONDS, JOB_DISK_BYTES, LINK_BYTES
from telemetry.fleet.node import remote_watch
from telemetry.stores.recordings.store import Recordings
from tests.commands import eventually, open_files
from tests.telemetry.fleet import nodes
from tests.testbed import sshd
from tests.testbed.cluster import STORE, sh
from tests.testbed.troubles import running

pytestmark = pytest.mark.usefixtures("only_jobs")
SLEEPER = (sys.executable, "-uc", "import time; print(); time.sleep(300)")
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@contextmanager
def job(logins, port=1):
    with ExitStack() as stack:
        for rank, host in enumerate(logins.cluster.hosts):
            place = ("env", f"RANK={rank}", "WORLD_SIZE=2", f"MASTER_PORT={port}")
            stack.enter_context(nodes.running(logins, host, *place, *SLEEPER))
        yield


def recordings(logins, place=STORE):
    return Recordings(logins.home(place) / ".local/share/telemetry")


def start(logins, hosts, *words):
    """Returns once both hosts are being recorded."""
    command = ["telemetry", "watch", "--run-id", "w", "--hosts", hosts, *words]
    watcher = logins.start(STORE, command, **PIPES)
    runs = recordings(logins).home / "runs"
    eventually(lambda: len({path.parent for path in runs.glob("w/*/counters-*")}) == 2)
    return watcher


def watcher_pids(logins, host):
    return [pid for pid, line in logins.processes(host).items() if "time.sleep" not in line]


def left_behind(logins):
    eventually(lambda: not any(watcher_pids(logins, host) for host in logins.cluster.hosts))
    return [name for host in logins.cluster.hosts for name in nodes.files(logins.home(host))]


def test_interrupt_gives_the_verdict_of_the_hosts_that_answered(logins):
    with job(logins):
        watcher = start(logins, "host0,store,host1")
        said = watcher.stderr.readline() + watcher.stderr.readline() + watcher.stderr.readline()
        watcher.send_signal(signal.SIGINT)
        verdict = watcher.communicate()[0]
        assert left_behind(logins) == []
    assert watcher.returncode == 1
    assert "store: cannot reach store port 22" in said
    assert verdict.startswith("w   2 nodes, 2 ranks")


@pytest.mark.extended
def test_hosts_hold_no_named_file_and_a_kill_leaves_nothing(logins):
    with job(logins), start(logins, "host[0-1]") as watcher:
        (pid,) = (p for p, line in logins.processes("host0").items() if "calls import" in line)
        held = open_files(pid)
        watcher.kill()
        assert left_behind(logins) == []
    assert [name for name in held if not re.search(r"\(deleted\)$|^/proc/|^/sys/", name)] == []
    assert len(recordings(logins).load("w").nodes) == 2


@pytest.mark.extended
def test_host_whose_connection_ends_keeps_its_samples_and_the_other_goes_on(logins):
    with job(logins):
        watcher = start(logins, "host[0-1]")
        (session,) = (p for p, line in logins.processes("host1").items() if "sshd" in line)
        os.kill(session, signal.SIGKILL)
        assert any("host1: the session ended early" in line for line in watcher.stderr)
        ended = time.time()
        eventually(lambda: recordings(logins).load("w").nodes[0].span.end > ended)
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()
        assert left_behind(logins) == []
    whole, cut = recordings(logins).load("w").nodes
    assert cut.counters.traces
    assert cut.span.end < whole.span.end


@pytest.mark.extended
def test_watcher_ends_itself_when_the_network_goes_silent(logins):
    port = f"ip -n {logins.cluster.switch} link set host1"
    with job(logins), running(start(logins, "host[0-1]", "--for", "2s")) as watcher:
        sh(f"{port} down")
        try:
            assert "host1: no sample for" in watcher.communicate()[1]
            eventually(
                lambda: "calls import" not in str(logins.processes("host1")),
                remote_watch.GRACE_SECONDS + 20,
            )
        finally:
            sh(f"{port} up")


@pytest.mark.extended
def test_several_jobs_are_listed_with_their_host_and_one_can_be_named(logins):
    with job(logins), job(logins, port=2):
        said = logins.run(STORE, "telemetry", "watch", "--hosts", "host0").stderr
        flag = re.search(r"jobs are running.*\n  (--pid host0=\d+)", said)[1].split()
        answer = logins.run(STORE, "telemetry", "watch", "--hosts", "host0", "--for", ".1", *flag)
    assert answer.returncode == 0, answer.stderr


@pytest.mark.extended
def test_roots_job_in_another_network_namespace_is_watched_as_far_as_it_shows(logins):
    hosts = logins.cluster
    with running(hosts.start("host1", SLEEPER, stdout=subprocess.PIPE)) as theirs:
        theirs.stdout.readline()
        words = ["--pid", str(theirs.pid), "--for", "0.5s", "--run-id", "w"]
        answer = logins.run("host0", "telemetry", "watch", *words)
    assert "another user's" in " ".join(answer.stdout.split()), answer.stderr
    (node,) = recordings(logins, "host0").load("w").nodes
    assert node.counters.select(JOB_CPU_SECONDS)
    assert not node.counters.select(JOB_DISK_BYTES)
    (sent,) = node.counters.select(LINK_BYTES, link="eth0", direction="transmit")
    assert len(sent.times) > 1


@pytest.mark.extended
def test_host_whose_clock_is_off_records_by_the_operators():
    script = (
        "import os, time; from telemetry.fleet.node.remote_watch import watch;"
        "found, *updates = watch([os.getppid()], 0.1, '', time.time() + 3600);"
        "print(found.started, *(each.lines[1].splitlines()[-1][1:15] for each in updates))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=sshd.REPOSITORY)
    ahead = [float(word.split(b",")[0]) - time.time() for word in printed.split()]
    assert ahead == pytest.approx([3600] * len(ahead), abs=60)
