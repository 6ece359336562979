import os
import subprocess
from types import SimpleNamespace

import pytest

from collectors.metrics import JOB_CPU_LIMIT, JOB_MEMORY_LIMIT, JOB_THROTTLED_SECONDS
from collectors.sources.limits import Limits
from collectors.sources.tree import TRAINER, Member
from tests.collectors.sources.readings import read, write

CORES = len(os.sched_getaffinity(0))
V2 = "0::/job/step"


def limits(root, cgroup, files, trainers=None):
    write(root, {f"proc/{os.getpid()}/cgroup": cgroup})
    write(root / "cgroup", files)
    members = [Member(pid, 0, TRAINER) for pid in trainers or [os.getpid()]]
    values = read(Limits(SimpleNamespace(members=members), root / "proc", root / "cgroup"))
    return tuple(map(values.one, (JOB_CPU_LIMIT, JOB_THROTTLED_SECONDS, JOB_MEMORY_LIMIT)))


def test_v2_gives_quota_throttled_time_and_memory(tmp_path):
    files = {
        "job/step/cpu.max": "50000 100000",
        "job/step/cpu.stat": "nr_periods 90\nnr_throttled 30\nthrottled_usec 48000000",
        "job/step/memory.max": 2**30,
    }
    assert limits(tmp_path, V2, files) == (0.5, 3.0, 2**30)


@pytest.mark.parametrize(
    ("listed", "mounted"), [("cpu,cpuacct", "cpu,cpuacct"), ("cpu", "cpu"), ("cpuacct,cpu", "cpu")]
)
def test_v1_gives_the_same_though_its_times_are_nanoseconds(tmp_path, listed, mounted):
    files = {
        f"{mounted}/job/cpu.cfs_quota_us": 50000,
        f"{mounted}/job/cpu.cfs_period_us": 100000,
        f"{mounted}/job/cpu.stat": "nr_periods 90\nnr_throttled 30\nthrottled_time 48000000000",
        "memory/other/memory.limit_in_bytes": 2**30,
    }
    cgroup = f"5:cpuset:/\n4:memory:/other\n3:{listed}:/job\n0::/"
    assert limits(tmp_path, cgroup, files) == (0.5, 3.0, 2**30)


def test_limits_of_a_parent_bind_too(tmp_path):
    files = {
        "job/step/cpu.max": "max 100000",
        "job/step/memory.max": 2**32,
        "job/cpu.max": "25000 100000",
        "job/cpu.stat": "nr_throttled 10",
        "job/memory.max": 2**30,
    }
    assert limits(tmp_path, V2, files) == (0.25, 1.0, 2**30)


@pytest.mark.parametrize("parent_quota", [50000, 80000])
def test_throttling_by_a_shared_parent_is_seen_behind_the_jobs_own_quota(tmp_path, parent_quota):
    files = {
        "job/step/cpu.max": "50000 100000",
        "job/step/cpu.stat": "nr_throttled 0",
        "job/cpu.max": f"{parent_quota} 100000",
        "job/cpu.stat": "nr_throttled 10",
    }
    assert limits(tmp_path, V2, files) == (0.5, 1.0, None)


def test_container_that_sees_its_own_group_as_the_root_finds_its_limits(tmp_path):
    files = {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}
    assert limits(tmp_path, "3:cpu:/docker/1f2e", files) == (0.5, 0, None)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"job/cpu.max": "max 100000", "job/memory.max": "max"},
        {
            "cpu/job/cpu.cfs_quota_us": -1,
            "cpu/job/cpu.cfs_period_us": 100000,
            "memory/job/memory.limit_in_bytes": 9223372036854771712,
        },
    ],
    ids=["no cgroups", "v2", "v1"],
)
def test_job_without_limits_has_its_cores_and_nothing_else(tmp_path, files):
    assert limits(tmp_path, "4:memory:/job\n3:cpu:/job\n0::/job", files) == (CORES, None, None)


def test_affinity_binds_below_a_larger_quota(tmp_path):
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert limits(tmp_path, V2, {"job/cpu.max": "800000 100000"})[0] == 1
    finally:
        os.sched_setaffinity(0, before)


def test_rank_that_has_exited_does_not_hide_the_quota(tmp_path):
    with subprocess.Popen(["true"]) as gone:
        pass
    files = {"job/cpu.max": "50000 100000"}
    assert limits(tmp_path, V2, files, [gone.pid, os.getpid()])[0] == 0.5
    assert limits(tmp_path, V2, files, [gone.pid]) == (None, None, None)


@pytest.mark.parametrize(("of_both", "cores"), [("max", 0.75), (60000, 0.6)])
def test_limits_of_separate_containers_add_up_under_one_that_they_share(tmp_path, of_both, cores):
    write(tmp_path, {f"proc/{os.getppid()}/cgroup": "0::/job/other"})
    files = {
        "job/step/cpu.max": "50000 100000",
        "job/other/cpu.max": "25000 100000",
        "job/cpu.max": f"{of_both} 100000",
    }
    assert limits(tmp_path, V2, files, [os.getpid(), os.getppid()])[0] == cores
