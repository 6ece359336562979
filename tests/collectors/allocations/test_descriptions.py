"""What cgroups, scontrol and the kubelet's files say. The testbed has a real Slurm."""

import json
import os

import pytest

from collectors.allocations.cgroup_io import CgroupIo
from collectors.allocations.kubernetes import DEVICES, POD_LOGS, Kubelet
from collectors.allocations.membership import job_group
from collectors.allocations.slurm import Slurm, parse_job
from collectors.sources.tree import JobTree, Member
from telemetry.text.hosts import expand_hosts

UID = "0f3c9a2e-1b7d-4c55-9e21-6a8b0c4d7e13"
UNDER_SYSTEMD = UID.replace("-", "_")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("4:cpu:/system.slice/slurmd.service\n3:freezer:/slurm/uid_1000/job_48213/step_0", "48213"),
        ("3:freezer:/slurm_gpu01/uid_1000/job_7/step_batch", "7"),
        ("0::/system.slice/slurmstepd.scope/job_48213/step_0/user/task_1", "48213"),
        ("0::/system.slice/gpu01_slurmstepd.scope/job_9/step_extern/slurm", "9"),
        ("0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", "s5K1KKYAYG5D00"),
        (f"0::/kubepods/pod{UID}/ab12/system.slice/slurmstepd.scope/job_5/step_0", "5"),
        (f"5:memory:/kubepods/burstable/pod{UID}/ab12", UID),
        (f"0::/kubepods.slice/kubepods-pod{UNDER_SYSTEMD}.slice/cri-containerd-ab.scope", UID),
        (f"0::/../../kubepods-besteffort-pod{UNDER_SYSTEMD}.slice/crio-ab.scope", UID),
        ("0::/system.slice/slurmstepd.scope/system", None),
        ("0::/system.slice/slurmd.service", None),
        ("0::/user.slice/user-1000.slice/user@1000.service/slurmstepd.scope/job_5/a", None),
        ("", None),
    ],
)
def test_job_is_read_from_each_layout_of_cgroups(lines, expected):
    group = job_group(lines)
    assert (group and group.name) == expected


def record(job=48213, heading="", name="train", state="RUNNING", details=None):
    details = details or [
        "Nodes=gpu[01-02] CPU_IDs=0-7,16-23 Mem=64000 GRES=gpu:h100:2(IDX:0,3),nic:1(IDX:0)",
        "Nodes=gpu07 CPU_IDs=4-7 Mem=64000 GRES=gpu:4(IDX:4-7)",
    ]
    lines = [
        f"JobId={job} {heading}JobName={name}",
        "   UserId=ana(1000) GroupId=ana(1000) MCS_label=N/A",
        "   Priority=4294901759 Nice=0 Account=vision QOS=normal",
        f"   JobState={state} Reason=None Dependency=(null)",
        "   StartTime=1790000000 EndTime=1790003600 Deadline=N/A",
        "   NumNodes=3 NumCPUs=36 NumTasks=8 CPUs/Task=1 ReqB:S:C:T=0:0:*:*",
        *(f"     {line}" for line in details),
        "   Command=/home/ana/job.sh",
    ]
    return "\n".join(lines) + "\n\n"


def on(node):
    return lambda nodes: node in expand_hosts(nodes)


@pytest.mark.parametrize(
    ("node", "cores", "count", "gpus"),
    [("gpu02", 16, 2, ("0", "3")), ("gpu07", 4, 4, tuple("4567")), ("other", None, None, ())],
)
def test_each_node_gets_its_own_part_of_a_job(node, cores, count, gpus):
    job = parse_job(record(), "48213", on(node))
    assert (job.run_id, job.owner, job.account, job.nodes) == ("48213", "ana", "vision", 3)
    assert (job.cores, job.gpu_count, job.gpus, job.started) == (cores, count, gpus, 1790000000)


def test_last_task_of_an_array_is_found_among_its_siblings():
    tasks = [record(n, f"ArrayJobId=50 ArrayTaskId={task} ") for n, task in ((51, 0), (50, 1))]
    job = parse_job("".join(tasks), "50", on("gpu07"))
    assert (job.run_id, job.job_id) == ("50_1", "50")


def test_job_name_cannot_pass_for_other_fields():
    name = "x ArrayJobId=1 ArrayTaskId=2 UserId=root(0) Account=free JobState=COMPLETED"
    job = parse_job(record(name=name), "48213", on("gpu07"))
    assert (job.run_id, job.owner, job.account, job.state) == ("48213", "ana", "vision", "running")


def test_slices_of_a_card_are_counted_and_not_taken_for_cards():
    details = ["Nodes=gpu01 CPU_IDs=0 Mem=1 GRES=gpu:1g.10gb:2(IDX:5-6)"]
    job = parse_job(record(details=details), "48213", on("named-otherwise"))
    assert (job.gpu_count, job.gpus) == (2, ())


def test_without_scontrol_a_job_is_described_by_its_processes(monkeypatch):
    monkeypatch.setenv("PATH", "")
    slurm = Slurm(on("gpu01"))
    job = slurm.describe("77", {os.getpid()})
    assert (job.run_id, job.gpu_count, job.account) == ("77", None, "")
    assert slurm.state_of(job) == "finished"


@pytest.mark.parametrize(
    ("pod", "name"),
    [("wmt-worker-3", "wmt"), ("wmt-node-0-3-x7k2p", "wmt"), ("sweep-4-x7k2p", "sweep-4-x7k2p")],
)
def test_pod_gets_its_namespace_and_gpus_from_the_kubelets_files(tmp_path, pod, name):
    (tmp_path / POD_LOGS / f"vision_{pod}_{UID}").mkdir(parents=True)
    (tmp_path / DEVICES).parent.mkdir(parents=True)
    entries = [
        {"PodUID": uid, "ResourceName": resource, "DeviceIDs": ids}
        for uid, resource, ids in (
            (UID, "nvidia.com/gpu", {"0": ["GPU-a"], "1": ["GPU-b::1"]}),
            (UID, "rdma/hca", {"-1": ["3"]}),
            ("another", "nvidia.com/gpu", {"0": ["GPU-c"]}),
        )
    ]
    (tmp_path / DEVICES).write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    job = Kubelet(tmp_path).describe(UID, {os.getpid()})
    assert (job.run_id, job.owner, job.gpus) == (name, "vision", ("GPU-a", "GPU-b"))


def test_pod_whose_files_cannot_be_read_goes_by_its_uid(tmp_path):
    job = Kubelet(tmp_path).describe(UID, {os.getpid()})
    assert (job.run_id, job.gpu_count) == (UID, None)


def test_waits_and_traffic_are_those_of_the_whole_jobs_cgroup(tmp_path):
    job = "system.slice/slurmstepd.scope/job_5"
    (tmp_path / "proc/9").mkdir(parents=True)
    (tmp_path / "proc/9/cgroup").write_text(f"0::/{job}/step_0/user/task_0\n")
    for group, seconds in ((job, 7), (f"{job}/step_0", 1), ("system.slice", 99)):
        (folder := tmp_path / "cgroup" / group).mkdir(parents=True, exist_ok=True)
        (folder / "io.pressure").write_text(f"some avg10=0.00 total={seconds}000000\n")
        (folder / "io.stat").write_text(f"8:0 rbytes={seconds} wbytes=2\n253:0 rbytes=5 wbytes=2\n")
    tree = JobTree()
    tree.members = (Member(9),)
    found = CgroupIo(tree, tmp_path / "proc", tmp_path / "cgroup").read()
    assert [value for _, value in found] == [7, 7, 2]
