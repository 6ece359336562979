"""A real collector, and real processes in cgroups of version 2."""

import os
import subprocess
import sys
import uuid
from contextlib import ExitStack

import pytest
import requests

from tests import servers
from tests.collectors.exporter.scrapes import parsed
from tests.collectors.exporter.spools import Shown, needs_root
from tests.commands import TELEMETRY, eventually
from tests.testbed.job_cgroups import hierarchy, in_group, pod_group
from tests.testbed.troubles import running

pytestmark = [needs_root, pytest.mark.skipif(not hierarchy(), reason="this needs cgroup v2")]
SPINS, SLEEPS = ([sys.executable, "-c", code] for code in ("while 1: pass", "input()"))
RANK = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}


def test_pods_that_train_and_slurms_jobs_are_found_and_measured_apart(tmp_path):
    uids = {name: str(uuid.uuid4()) for name in ("vision_wmt-worker-0", "kube-system_dns")}
    for name, uid in uids.items():
        (tmp_path / "var/log/pods" / f"{name}_{uid}").mkdir(parents=True)
    address = f"127.0.0.1:{servers.free_port()}"
    collector = [TELEMETRY, "collect", "--listen", address, "--host-root", tmp_path]
    without_scontrol = os.environ | {"PATH": ""}

    def scrape():
        return Shown(parsed(requests.get(f"http://{address}/metrics").text))

    def cpu_seconds():
        return scrape().by("run_id", "job_cpu_seconds_total")

    with ExitStack() as stack:
        stack.enter_context(running(subprocess.Popen(collector, env=without_scontrol)))
        trainer, service = map(pod_group, uids.values())
        pod = stack.enter_context(in_group(trainer, SPINS, env=os.environ | RANK))
        for group in (service, "slurmstepd.scope/job_48213/step_0/user/task_0"):
            stack.enter_context(in_group(group, SLEEPS, stdin=subprocess.PIPE))
        eventually(lambda: servers.answers(f"http://{address}/healthz"))
        eventually(lambda: cpu_seconds().get("wmt", 0) > 1)
        assert cpu_seconds()["48213"] < 0.5
        jobs = {
            labels["run_id"]: (labels["scheduler"], labels["owner"])
            for labels, _ in scrape().where("allocation_info")
        }
        assert (jobs["wmt"], jobs["48213"]) == (("kubernetes", "vision"), ("slurm", "root"))
        assert "dns" not in jobs
        pod.kill()
        pod.wait()
        eventually(lambda: scrape().states(run_id="wmt") == ["finished"])
