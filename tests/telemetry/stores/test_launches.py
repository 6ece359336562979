"""A recording that several nodes made under one launcher, whole or with parts missing."""

import numpy as np
import pytest

from collectors.storage.recording import json_line
from telemetry.analysis import diagnose
from telemetry.stores.recordings import store as recordings
from telemetry.stores.recordings.step_files import StepFile
from tests.telemetry.stores.folders import load, summaries, write_node, write_steps


def node(name, ranks=(), world_size=4, **facts):
    folder = write_node(node=name)
    with (folder / "job-1.jsonl").open("ab") as file:
        file.write(json_line(facts))
    for rank in ranks:
        write_steps(folder, rank, world_size)
    return folder


def missing():
    return " ".join(diagnose(load()).missing)


def places(run):
    return [(rank.rank, rank.node) for rank in run.ranks]


@pytest.mark.parametrize("large_bytes", [recordings.LARGE_BYTES, 0], ids=["small", "large"])
def test_absent_ranks_and_hosts_are_named_with_the_commands_that_get_them(large_bytes, monkeypatch):
    monkeypatch.setattr(recordings, "LARGE_BYTES", large_bytes)
    facts = {"launcher": "mpirun", "hosts": "gpu1:8,GPU2.lab:8,gpu3:8", "home": "/my runs"}
    node("gpu1.lab", [0, 2], 24, **facts)
    node("gpu2", range(8, 16), 24, guest=True)
    said = missing()
    assert "14 of 24 ranks (1, 3–7, 16–23)" in said
    assert "Nothing came from gpu3." in said
    assert "`telemetry fleet pull gpu3 --from '/my runs'`" in said
    assert "`telemetry fleet deploy gpu3`" in said
    assert missing() == said  # A large run now comes from its reduced copy.


def test_nodes_that_were_wrapped_one_by_one_are_told_to_share_an_id():
    node("a", [0, 1], launcher="torchrun")
    assert "2 of 4 ranks (2, 3)" in missing()
    assert "with the same --run-id" in missing()


def test_node_with_counters_and_no_steps_is_told_from_one_that_is_absent():
    node("a", [0, 1], launcher="mpirun", hosts="a,b")
    node("b", guest=True)
    assert "No step was seen on b" in missing()
    assert "Nothing came" not in missing()


def test_hosts_that_the_launcher_did_not_need_are_not_missed():
    node("a", range(4), launcher="mpirun", hosts="a,b,c")
    assert "fleet" not in missing()


def test_ranks_that_take_no_steps_are_counted_by_their_wrappers():
    node("a", task=0, tasks=2, hosts="[ab", guest=True)
    assert "1 of 2 ranks (1)" in missing()


def test_login_node_alone_says_that_the_job_ran_elsewhere():
    node("login", launcher="srun", hosts="gpu[01-02]")
    assert "ran the job on. Nothing came from gpu01, gpu02." in missing()
    assert diagnose(load()).confidence == "low"


@pytest.mark.parametrize("has_steps", [True, False])
def test_login_node_is_left_out_but_its_status_counts(has_steps):
    write_node(node="login", status=1)
    for rank, name in enumerate("ab"):
        node(name, [rank] * has_steps, 2, guest=True, task=rank, tasks=2)
    assert [each.name for each in load().nodes] == ["a", "b"]
    assert [(each.nodes, each.state) for each in summaries()] == [(2, "failed")]


def test_launching_node_stays_while_it_may_hold_the_absent_ranks():
    node("a", launcher="horovodrun")
    node("b", guest=True, task=1, tasks=2)
    assert [each.name for each in load().nodes] == ["a", "b"]


def test_two_jobs_under_one_wrapper_are_paired_by_their_launchers_job_ids():
    for rank, (name, order) in enumerate({"a": "01", "b": "10"}.items()):
        folder = write_node(node=name)
        for start, step in enumerate(order):
            marks = {"SLURM_STEP_ID": step}
            write_steps(folder, rank, 2, start, steps=5 + 3 * int(step), job=marks)
    counts = [list(load(attempt=n).windows.groupby("rank")["step"].max()) for n in (1, 2)]
    assert counts == [[5, 5], [8, 8]]


def test_nodes_that_reach_their_master_through_another_port_are_still_one_job():
    for rank, port in enumerate(("29500", "40123")):
        write_steps(write_node(node="ab"[rank]), rank, 2, job={"MASTER_PORT": port})
    assert places(load()) == [(0, "a"), (1, "b")]


@pytest.mark.parametrize(("later", "is_doubted"), [(1, True), (11, False)])
def test_two_jobs_that_nothing_tells_apart_are_not_passed_off_as_one(later, is_doubted):
    for names, start in (("ab", 0), ("cd", later)):
        for rank, name in enumerate(names):
            write_steps(write_node(node=name, start=start), rank, 2, start)
    assert ("Give each job its own --run-id" in missing()) == is_doubted


def test_processes_with_no_rank_on_two_nodes_are_numbered():
    for name in "ba":
        write_steps(write_node(node=name), has_rank=False)
    assert (places(load()), load().world_size, load().attempts) == ([(0, "a"), (1, "b")], 2, 1)


@pytest.mark.parametrize(
    ("collectives", "second_start", "ranks"), [(1, 1, 2), (0, 1, 1), (1, 11, 1)]
)
def test_processes_with_no_rank_on_one_node_are_one_job_if_they_exchange_at_the_same_time(
    collectives, second_start, ranks
):
    folder = write_node(seconds=25)
    for start in (0, second_start):
        file = StepFile.open(write_steps(folder, start=start, has_rank=False))
        np.memmap(file.path, file.record, offset=file.offset)["collectives"] = collectives
    assert len(load().ranks) == ranks
