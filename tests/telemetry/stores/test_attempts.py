"""Which folders and processes make one attempt."""

import shutil

import pytest

from collectors.storage.recording import default_home
from tests.telemetry.stores.folders import EPOCH, load, write_node, write_run, write_steps


def members():
    """For each attempt, its ranks' nodes in rank order, and its last step."""
    runs = (load(attempt=number + 1) for number in range(load().attempts))
    return [("".join(rank.node for rank in run.ranks), run.windows["step"].max()) for run in runs]


def test_homes_of_two_nodes_copied_together_are_one_run(tmp_path):
    for rank, node in enumerate("ab"):
        write_run(node=node, start=rank, rank=rank, world_size=2, home=tmp_path / node)
        shutil.copytree(tmp_path / node, default_home(), dirs_exist_ok=True)
    assert members() == [("ab", 10)]
    assert [bool(node.counters.traces) for node in load().nodes] == [True, True]


@pytest.mark.parametrize("second_nodes", ["ab", "ba", "ac", "cd"])
def test_requeue_is_a_new_attempt_on_whichever_nodes(second_nodes):
    for start, nodes, steps in ((0, "ab", 10), (20, second_nodes, 5)):
        for rank, node in enumerate(nodes):
            write_run(node=node, start=start, rank=rank, world_size=2, steps=steps)
    assert members() == [("ab", 10), (second_nodes, 5)]
    assert (load().attempt, load().attempts) == (2, 2)


@pytest.mark.parametrize("skew", [-300, 300])
def test_node_whose_clock_is_off_still_joins_its_run(skew):
    write_run(node="a", rank=0, world_size=2)
    write_run(node="b", rank=1, world_size=2, start=skew)
    assert members() == [("ab", 10)]


def test_ranks_from_another_day_are_not_joined():
    write_run(node="a", rank=0, world_size=2)
    write_run(node="b", rank=1, world_size=2, start=86_400)
    assert members() == [("a", 10), ("b", 10)]


def test_attempt_that_took_no_step_is_still_the_newest():
    write_run()
    write_node(start=100, status=1)
    assert (load().attempts, len(load().windows), len(load(attempt=1).windows)) == (2, 0, 10)


@pytest.mark.parametrize(
    "counts",
    [
        pytest.param({"a": (0, 1, 2), "b": (0, 1, 2)}, id="both nodes count restarts"),
        pytest.param({"a": (0, 0, 0), "b": (0, 0, 0)}, id="neither counts them"),
        pytest.param({"a": (0, 1, 1), "b": (0, 0, 1)}, id="each counts its own failures"),
    ],
)
def test_each_restart_under_the_same_wrappers_is_an_attempt(counts):
    for rank, node in enumerate("ab"):
        folder = write_node(node=node, seconds=60)
        for turn, restart in enumerate(counts[node]):
            write_steps(folder, rank, 2, start=20 * turn, steps=5 + turn, restart=restart)
    assert members() == [("ab", 5), ("ab", 6), ("ab", 7)]


def test_node_that_failed_before_its_first_step_joins_the_restart():
    first, second = (write_node(node=node, seconds=40) for node in "ab")
    write_steps(first, 0, 2, start=0, steps=1)
    write_steps(first, 0, 2, start=20)
    write_steps(second, 1, 2, start=20, restart=1)
    assert members() == [("a", 1), ("ab", 10)]


def test_elastic_job_that_shrinks_starts_a_new_attempt():
    first, second = (write_node(node=node, seconds=40) for node in "ab")
    write_steps(first, 0, 2)
    write_steps(second, 1, 2)
    write_steps(second, 0, 1, start=20, steps=5)
    assert members() == [("ab", 10), ("b", 5)]
    assert (load(attempt=1).world_size, load().world_size) == (2, 1)


def test_restarts_do_not_count_each_others_time():
    folder = write_node(seconds=40)
    write_steps(folder, start=0)
    write_steps(folder, start=20, restart=1)
    spans = [load(attempt=number).nodes[0].span for number in (1, 2)]
    assert spans == [(EPOCH, EPOCH + 10), (EPOCH + 21, EPOCH + 40)]
