"""Nodes whose only `python3` is 3.9 (host0) or 3.10 (host1), with no root, pip or internet."""

import json
import sys

from tests.commands import eventually
from tests.telemetry.fleet.nodes import collectors, files, results, running, scrape
from tests.testbed.cluster import STORE
from tests.testbed.sshd import REPOSITORY

OLD_PYTHONS = True
JOB = """
import time, marks
for _ in range(30):
    with marks.phase("data"):
        time.sleep(0.01)
    marks.step()
"""


def test_deploy_run_pull_and_remove(logins):
    results(logins.fleet("deploy", "host[0-1]"))
    for host, version in (("host0", "3.9"), ("host1", "3.10")):
        logins.write(host, "marks.py", (REPOSITORY / "telemetry/marks.py").read_text())
        logins.write(host, "train.py", JOB)

        ran = logins.ssh(host, f"telemetry --verbose run --run-id {host} -- python3 train.py")

        assert ran.returncode == 0, ran.stderr
        assert f", Python {version}." in ran.stderr
        url = f"http://{host}:10950/metrics"
        eventually(lambda url=url: 'run_id="host' in scrape(logins, url))

    status = results(logins.fleet("status", "host[0-1]"))
    results(logins.fleet("pull", "host[0-1]"))
    results(logins.fleet("remove", "host[0-1]"))

    assert "failing sources" not in str(status)
    assert not collectors(logins, "host0") + collectors(logins, "host1")
    diagnosis = logins.run(STORE, "telemetry", "diagnose", "--json", "host0")
    assert json.loads(diagnosis.stdout)["steps"]["count"] == 30


def test_watch_records_both_and_runs_nothing_from_the_home_folder(only_jobs, logins):
    job = ("WORLD_SIZE=2", "MASTER_PORT=1", sys.executable, "-Iuc")
    job += ("import time; print(); time.sleep(300)",)
    for host in logins.cluster.hosts:
        logins.write(host, "tempfile.py", "raise SystemExit('the user has their own')")

    with (
        running(logins, "host0", "env", "RANK=0", *job),
        running(logins, "host1", "env", "RANK=1", *job),
    ):
        words = ("--run-id", "w", "--hosts", "host[0-1]", "--for", "1s")
        answer = logins.run(STORE, "telemetry", "watch", *words)

    assert answer.returncode == 0, answer.stderr
    assert answer.stdout.startswith("w   2 nodes, 2 ranks")
    assert files(logins.home("host0")) == ["tempfile.py"]
