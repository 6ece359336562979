"""Runs a job on simulated GPUs as a user would, then finds its bottleneck by relieving each."""

import json
import os
import shutil
from contextlib import ExitStack, contextmanager

from tests.accuracy.truth import Truth
from tests.commands import TELEMETRY
from tests.simgpu import machine
from tests.simgpu.jobs.job import PERIOD
from tests.testbed import cluster as testbed
from tests.testbed import troubles
from tests.testbed.trial import (
    cut,
    finished,
    mean_step_seconds,
    set_caps,
    wait_for_pause,
    write_data,
)

# Kernels leave garbage in large tensors, and a size read from one could take all memory.
MEMORY_CAP = ["prlimit", f"--data={5 << 30}"]
SPEEDS = ("tflops", "bus_bytes_per_second", "pcie_bytes_per_second", "rdma_bytes_per_second")


def why_not():
    return testbed.why_not() or machine.why_not()


def _speeds(scenario):
    return {name: getattr(scenario, name) for name in SPEEDS}


def _environment(scenario, folder):
    framework = scenario.job["framework"]
    environment = {
        **os.environ,
        "TELEMETRY_HOME": str(folder / "home"),
        "TELEMETRY_SPOOL": str(folder / "spool"),
        "TRITON_CACHE_DIR": str(folder / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        "GLOO_SOCKET_IFNAME": "eth0",
        "OMP_NUM_THREADS": "1",
        "DS_ACCELERATOR": "cuda",
    }
    if framework != "compiled":  # Megatron and DeepSpeed would compile Triton kernels.
        environment["TORCHDYNAMO_DISABLE"] = "1"
    if framework in ("megatron-tp", "megatron-recompute"):
        environment["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    return environment


def _command(scenario, job, node, wrapped):
    wrapper = [TELEMETRY, "run", "--run-id", "job", "--"] if wrapped else []
    launcher = [machine.PYTHON, "-m", "tests.simgpu.jobs.launch"]
    launcher += [node.number, scenario.hosts, scenario.gpus]
    rank = [*MEMORY_CAP, machine.PYTHON, "-m", "tests.simgpu.jobs.train", json.dumps(job)]
    return [*node.wrapper_prefix(), *wrapper, *node.job_prefix(), *launcher, *rank]


@contextmanager
def launched(scenario, folder, later=(), wrapped=True):
    """Starts the job on new hosts. Yields its processes, and a function that changes speeds."""
    machine.build()
    job = {"folder": str(folder), **scenario.job, "later": list(later)}
    write_data(job, folder)
    with ExitStack() as stack, open(folder / "stderr", "ab") as log:
        cluster = stack.enter_context(testbed.Cluster(scenario.hosts, pinned=False))
        cluster.use_cubic()
        nodes = [
            machine.Node(folder, n, scenario.gpus, cluster.addresses[host], **_speeds(scenario))
            for n, host in enumerate(cluster.hosts)
        ]

        def change_to(changed):
            set_caps(cluster, folder, changed)
            for node in nodes:
                node.set(**_speeds(changed))

        change_to(scenario)
        if job.get("store_bytes"):
            stack.enter_context(troubles.store(cluster))
        processes = []
        for host, node in zip(cluster.hosts, nodes, strict=True):
            process = cluster.start(
                host,
                _command(scenario, job, node, wrapped),
                env=_environment(scenario, folder) | node.wrapper_environment(),
                cwd=machine.REPOSITORY,
                stdout=log,
                stderr=log,
            )
            stack.callback(process.wait)
            stack.callback(cluster.kill_all, host)
            processes.append(process)
        yield processes, change_to


def run(scenario, folder, wrapped=True):
    """Leaves the recording in `folder`/home, without the reliefs, and the truth beside it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    stages = scenario.stages()
    later = [stage.job for stage in stages.values()]
    with launched(scenario, folder, later, wrapped) as (processes, change_to):
        for number, stage in enumerate(stages.values(), 1):
            wait_for_pause(number, scenario.hosts * scenario.gpus, processes, folder)
            change_to(stage)
            (folder / f"resume{number}").touch()
        recorded, *reruns = finished(processes, folder).report
    # By time, not by count, so that a wrong count shows. File times lag by up to a clock tick.
    paused = max(path.stat().st_mtime for path in folder.glob("paused1-*")) + 0.02
    for node in folder.glob("home/runs/*/*/"):
        cut(node, lambda records: records["end"] <= paused, paused)
    for name in ("data.bin", "checkpoint"):
        (folder / name).unlink(missing_ok=True)
    trials = {"recorded": [mean_step_seconds(recorded, 1 + PERIOD)]}
    trials |= {name: [mean_step_seconds(each)] for name, each in zip(stages, reruns, strict=True)}
    truth = Truth(
        trials,
        scenario.causes,
        scenario.job["framework"],
        recorded["steps_taken"],
        recorded["gradient_bytes"],
    )
    truth.write(folder)
    return truth
