"""Keras on two hosts, where the exchange is inside the framework's step."""

import os
import subprocess
import sys

import pytest

from collectors.storage.recording import default_home
from telemetry.analysis import diagnose
from telemetry.stores.recordings.store import Recordings
from tests.collectors.probe.trainers.recorded import HERE

pytestmark = pytest.mark.extended


def test_capped_link_is_not_taken_for_compute(cluster):
    workers = []
    for rank, host in enumerate(cluster.hosts):
        cluster.cap_link(host, 30)
        wrapper = [sys.executable, "-m", "telemetry", "run", "--run-id", "job", "--"]
        command = [*wrapper, sys.executable, HERE / "fit_keras_workers.py", rank]
        environment = {**os.environ, "KERAS_BACKEND": "jax"}
        workers.append(cluster.start(host, command, env=environment, stderr=subprocess.PIPE))
    for worker in workers:
        _, errors = worker.communicate()
        assert worker.returncode == 0, errors.decode()
    run = Recordings(default_home()).load("job")
    assert [rank.node for rank in run.ranks] == cluster.hosts
    assert run.windows["steps"].sum() == 2 * 25
    assert diagnose(run).verdict == "network"
