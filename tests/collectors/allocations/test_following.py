"""Jobs that come and go, with a stand-in for the scheduler and for the kernel's cgroups."""

import itertools
import subprocess
import threading
from dataclasses import replace

from collectors.allocations.description import JobDescription
from collectors.allocations.gpu_numbering import GpuNumbering
from collectors.allocations.membership import KUBERNETES, SLURM, JobGroup
from collectors.allocations.meter import JobMeter
from collectors.allocations.slurm import Slurm
from collectors.allocations.source import MAX_JOBS, Allocations
from collectors.allocations.trainers import Trainers
from collectors.run_metrics import KEEP_SECONDS
from tests.collectors.exporter.spools import Shown

UUIDS = {str(index): f"GPU-{index}" for index in range(4)}


class Idle(Trainers):
    def is_due(self, *_):
        return False


class Node:
    """Both the scheduler and the cgroups. Its process ids are above any real one."""

    def __init__(self):
        self.now, self.groups, self.jobs, self.questions = 1.79e9, {}, {}, 0
        self.trainers, self._pids = [], itertools.count(1 << 23)
        schedulers = {SLURM: self, KUBERNETES: self}
        self.source = Allocations(schedulers, UUIDS, self, self._new_trainers)

    def _new_trainers(self):
        self.trainers.append(Idle())
        return self.trainers[-1]

    def start(self, name, scheduler=SLURM, **facts):
        self.groups[JobGroup(scheduler, name)] = pids = {next(self._pids)}
        self.jobs.setdefault(name, JobDescription(name, name, "ana", self.now, **facts))
        return pids

    def stop(self, name, state="finished"):
        self.groups = {group: pids for group, pids in self.groups.items() if group.name != name}
        self.jobs[name] = replace(self.jobs[name], state=state)

    def group_of(self, _):
        return None

    def scan(self):
        return dict(self.groups)

    def describe(self, name, _):
        return self.jobs[name]

    def own_processes(self, pids):
        return pids

    def state_of(self, job):
        self.questions += 1
        return self.jobs[job.job_id].state

    def after(self, seconds, rounds=1):
        for _ in range(rounds):
            self.now += seconds
            samples = self.source.follow(self.now)
        return Shown((name, dict(labels), value) for (name, labels), value in samples)


def test_job_is_served_with_its_end_and_then_dropped():
    node = Node()
    node.start("1", account="vision", cores=8, gpu_count=2, gpus=("1", "2"))
    shown = node.after(1)
    assert shown.by("account", "allocation_info") == {"vision": 1}
    assert shown.by("gpu", "allocation_gpu") == {"GPU-1": 1, "GPU-2": 1}
    assert shown.values("allocation_cores") == [8]
    last_alive = node.now
    node.stop("1", "failed")
    shown = node.after(1, rounds=2)
    assert shown.states() == ["failed"]
    assert shown.values("run_sample_timestamp_seconds") == [last_alive]
    assert node.after(KEEP_SECONDS + 1).states() == []


def test_short_job_is_read_to_its_end_however_costly_that_is(monkeypatch):
    monkeypatch.setattr("time.thread_time", itertools.count().__next__)
    node = Node()
    node.start("1")
    assert node.after(1, rounds=4).values("run_sample_timestamp_seconds") == [node.now]


def test_only_the_largest_pod_has_its_links_sampled_fast(monkeypatch):
    asked = []
    monkeypatch.setattr(JobMeter, "read", lambda _, with_bursts: asked.append(with_bursts) or [])
    node = Node()
    for name, gpu_count in (("a", 1), ("b", 4), ("c", 2)):
        node.start(name, KUBERNETES, gpu_count=gpu_count)
    node.after(1)
    assert asked == [False, True, False]


def test_job_between_two_steps_still_holds_the_node_and_is_seldom_asked_about():
    node = Node()
    node.start("1")
    [(labels, _)] = node.after(1).where("allocation_info")
    node.stop("1", "running")
    shown = node.after(1, rounds=600)
    assert shown.states() == ["running"]
    assert shown.values("run_sample_timestamp_seconds")[0] >= node.now - 60
    assert node.questions < 20
    node.start("1")
    assert node.after(1).where("allocation_info") == [(labels, 1)]


def test_gpus_in_use_overrule_a_scheduler_that_numbers_them_otherwise():
    node = Node()
    node.start("1", gpu_count=2, gpus=("0", "1"))
    node.after(1)
    node.trainers[0].gpus = frozenset({"GPU-3"})
    shown = node.after(1)
    assert shown.by("gpu", "allocation_gpu") == {"GPU-0": 0, "GPU-1": 0, "GPU-3": 1}
    assert shown.values("allocation_gpus") == [2]


def test_where_the_two_orders_of_cards_differ_a_jobs_work_shows_which_holds(tmp_path):
    for minor, uuid in enumerate(reversed(UUIDS.values())):
        (card := tmp_path / f"driver/nvidia/gpus/0000:0{minor}:00.0").mkdir(parents=True)
        (card / "information").write_text(f"GPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n")
    numbering = GpuNumbering(UUIDS, tmp_path)
    assert numbering.cards_of(["0"], set()) == set()
    assert numbering.cards_of(list(UUIDS), set()) == set(UUIDS.values())
    assert numbering.cards_of(["1"], {"GPU-2"}) == {"GPU-2"}
    assert numbering.cards_of(["0"], set()) == {"GPU-3"}


def test_job_that_was_taken_for_ended_has_one_set_of_series_when_it_goes_on():
    node = Node()
    node.start("1")
    node.after(1)
    node.stop("1")
    node.after(1, rounds=2)
    node.start("1")
    assert node.after(1).states() == ["running"]


def test_controller_that_times_out_ends_no_job_and_leaves_none_undescribed(monkeypatch):
    def time_out(command, **_):
        raise subprocess.TimeoutExpired(command, 5)

    monkeypatch.setattr("subprocess.run", time_out)
    slurm = Slurm(lambda _: True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        assert slurm.describe("1", {process.pid}) is None
    assert slurm.state_of(JobDescription("2", "2", "ana", 0.0)) == "running"


def test_only_pods_that_train_or_hold_a_gpu_are_served():
    node = Node()
    for name, gpu_count in (("dns", 0), ("notebook", 1), ("on-cpus", 0)):
        node.start(name, KUBERNETES, gpu_count=gpu_count)
    node.after(1)
    node.trainers[2].has_trained = True
    assert set(node.after(1).by("run_id", "allocation_info")) == {"notebook", "on-cpus"}


def test_run_inside_a_job_learns_its_id_and_takes_over_the_measuring(monkeypatch):
    node = Node()
    pids = node.start("1")
    monkeypatch.setattr("time.time", lambda: node.now)
    assert node.after(10).where("source_up")
    assert (node.source.claim([1]), node.source.claim(pids)) == (None, "1")
    assert not node.after(1).where("source_up")
    assert node.after(20).where("source_up")


def test_series_and_threads_stay_bounded_over_ten_thousand_jobs(monkeypatch):
    monkeypatch.setattr("collectors.allocations.meter.job_sources", lambda _: {})  # For speed.
    node, sizes, threads = Node(), [], threading.active_count()
    for batch in range(100):
        names = [str(100 * batch + number) for number in range(100)]
        for name in names:
            node.start(name, cores=1, gpu_count=1, gpus=("0",))
        node.after(1)
        for name in names:
            node.stop(name)
        shown = node.after(1, rounds=2)
        assert set(names) <= set(shown.by("run_id", "allocation_info"))
        sizes.append(len(shown))
    assert max(sizes) == sizes[5] < 25 * MAX_JOBS
    assert threading.active_count() <= threads
    assert [name for name, *_ in node.after(KEEP_SECONDS + 1)] == ["telemetry_allocations_skipped"]


def test_jobs_beyond_the_limit_are_counted():
    node = Node()
    for number in range(MAX_JOBS + 3):
        node.start(str(number))
    assert node.after(1).values("allocations_skipped") == [3]
