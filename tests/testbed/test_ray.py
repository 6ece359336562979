"""Real Ray Train, on a cluster of two hosts that was started before the job and without us."""

import importlib.util
import re

import pytest

from tests import offline_ray
from tests.commands import eventually
from tests.testbed import sshd
from tests.testbed.launching import STEPS, Site, assert_is_whole, recipe, verdicts

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]

SETTINGS = {"RAY_AUTH_MODE": "token", "RAY_DEDUP_LOGS": "0", "GLOO_SOCKET_IFNAME": "eth0"}
# `ray start --address` refuses to run with Ray's search for its address off, so it is told.
JOIN = """
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda *_: {address!r}
main()
"""
TRAIN = f"""
import os, time
import ray, ray.train, ray.train.torch, torch

def train():
    import {{module}}  # It is only on the workers' own path.
    model = ray.train.torch.prepare_model(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rank = ray.train.get_context().get_world_rank()
    print(f"rank {{{{rank}}}} is on {{{{os.uname().nodename}}}}")
    slowly = lambda rows: time.sleep(0.1 * rank) or torch.stack(rows)
    for batch in torch.utils.data.DataLoader(torch.ones({STEPS}, 8), collate_fn=slowly):
        model(batch).sum().backward()
        optimizer.step()

@ray.remote(num_cpus=0)
class Service:
    def ping(self): ...

ray.init(_node_ip_address="10.77.0.1")
ray.get(Service.options(lifetime="detached").remote().ping.remote())
scaling = ray.train.ScalingConfig(num_workers=2, resources_per_worker={{{{"slot": 1}}}})
ray.train.torch.TorchTrainer(train, scaling_config=scaling).fit()
"""
MARKED = f"""
import time
import ray, ray.train
from ray.train.collective import barrier
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def train():
    import marks
    for _ in range({STEPS}):
        with marks.phase("compute"):
            time.sleep(0.02)
        marks.step()
    barrier()  # Ray kills every worker as soon as one fails.
    if ray.train.get_context().get_world_rank() == 1:
        time.sleep(1)
        raise ValueError("diverged")

ray.init(_node_ip_address="10.77.0.1")
scaling = ray.train.ScalingConfig(num_workers=2, resources_per_worker={{"slot": 1}})
DataParallelTrainer(train, scaling_config=scaling).fit()
"""


@pytest.fixture(scope="module")
def ray_site(cluster):
    if reason := sshd.why_not() or (not importlib.util.find_spec("ray") and "Ray is missing"):
        pytest.skip(reason)
    with sshd.Logins(cluster, shared_home=True) as logins:
        head, home = cluster.addresses["host0"], logins.home("host0")
        site = Site(logins, RAY_ADDRESS=f"{head}:6379", **SETTINGS, **offline_ray.VARIABLES)
        site.put(offline_ray.CLUSTER_FILE, offline_ray.CLUSTER_TEXT)
        site.put("of_the_cluster/on_raylets_path.py", "")
        site.put("of_the_job/on_jobs_path.py", "")
        site.put("join.py", JOIN.format(address=cluster.addresses["host1"]))
        site.run("ray get-auth-token --generate >/dev/null")  # Into the home that both hosts share.
        variables = {"PYTHONPATH": home / "of_the_cluster"}
        node = """--num-cpus 2 --resources '{"slot": 1}' --object-store-memory 100000000"""
        node += " >ray.log 2>&1 || { cat ray.log; false; }"
        site.run(
            f"ray start --head --node-ip-address {head} --dashboard-host {head} "
            f"--temp-dir {logins.folder}/spool/ray {node}",
            **variables,
        )
        join = f"start --address {head}:6379 --node-ip-address {cluster.addresses['host1']}"
        site.run(f"python join.py {join} {node}", "host1", **variables)
        yield site


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On one core, Ray takes a minute to start its workers."""
    monkeypatch.setattr(sshd, "COMMAND_SECONDS", 400)


def newest_run(site, state="finished"):
    """The run, once every node has ended its part. A detached actor must not prolong it."""
    eventually(lambda: site.store().summaries([])[0].state == state)
    return site.store().load(site.store().run_ids()[0])


def assert_has_rays_ranks(run, output):
    assert_is_whole(run, 1)
    placed = {int(rank): node for rank, node in re.findall(r"rank (\d) is on (host\d)", output)}
    assert {rank.rank: rank.node for rank in run.ranks} == placed


def test_driver_on_the_head_node_records_its_workers(ray_site):
    ray_site.put("train.py", TRAIN.format(module="on_raylets_path"))
    answer = ray_site.run(recipe("Ray Train").splitlines()[0])
    assert verdicts(answer) == ["2 nodes, 2 ranks"]
    assert "waiting for data" in answer.stderr
    assert "telemetry: " not in answer.stderr
    assert_has_rays_ranks(newest_run(ray_site), answer.stdout)


def test_submitted_job_is_recorded_and_keeps_its_own_runtime_environment(ray_site):
    ray_site.put("project/train.py", TRAIN.format(module="on_jobs_path"))
    own = f'{{"env_vars": {{"PYTHONPATH": "{ray_site.logins.home("host0")}/of_the_job"}}}}'
    line = recipe("Ray Train").splitlines()[1].replace(" -- ", ' --runtime-env-json "$OWN" -- ', 1)
    answer = ray_site.run(
        f"cd project; {line}", "host1", OWN=own, RAY_ADDRESS="http://10.77.0.1:8265"
    )
    assert verdicts(answer) == ["2 nodes, 2 ranks"]
    assert_has_rays_ranks(newest_run(ray_site), answer.stdout)


def test_workers_without_pytorch_have_their_ranks_and_keep_their_steps_on_a_failure(ray_site):
    ray_site.put("train.py", MARKED)
    answer = ray_site.run("telemetry run -- python train.py", status=1)
    assert "ValueError: diverged" in answer.stderr
    assert_is_whole(newest_run(ray_site, "failed"), 1)
