import pytest

from .jobs import MOST_OF_A_PAUSE, STEPS, WEIGHT_BYTES
from .launch import Jobs, run_source, step_files

LAGGING = ["ddp", "comm_hook", "fsdp", "blocking", "asynchronous", "futures", "point_to_point"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("distributed"), "distributed")


@pytest.mark.parametrize("name", [*LAGGING, "no_sync", "zero", "sharded_checkpoint"])
def test_each_rank_records_every_step_and_the_whole_gradient(jobs, name):
    assert [(p.header["rank"], p.header["world_size"]) for p in jobs[name]] == [(0, 2), (1, 2)]
    for process in jobs[name]:
        assert list(process.steps["step"]) == list(range(1, STEPS + 1))
        assert (process.steps["gradient_bytes"] == WEIGHT_BYTES).all()
        assert "telemetry:" not in process.stderr


@pytest.mark.parametrize("name", LAGGING)
def test_waiting_for_a_slow_peer_is_communication(jobs, name):
    waiting, slow = jobs[name]
    assert waiting.steady["communication"].median() >= MOST_OF_A_PAUSE
    assert (slow.steady["compute"] >= MOST_OF_A_PAUSE).all()


@pytest.mark.parametrize(
    ("name", "collectives", "payload_bytes"),
    [
        ("ddp", 1, WEIGHT_BYTES),
        ("no_sync", 1, WEIGHT_BYTES),
        ("comm_hook", 1, WEIGHT_BYTES),
        ("blocking", 2, WEIGHT_BYTES),
        ("asynchronous", 2, WEIGHT_BYTES),
        ("fsdp", 2, 2 * WEIGHT_BYTES),
    ],
)
def test_each_collective_is_counted_once(jobs, name, collectives, payload_bytes):
    for process in jobs[name]:
        assert (process.steady["collectives"] == collectives).all()
        assert (process.steady["payload_bytes"] == payload_bytes).all()


@pytest.mark.parametrize(
    ("name", "flows"),
    [
        ("ddp", {("all-reduce", "gradients", WEIGHT_BYTES)}),
        ("blocking", {("all-reduce", "gradients", WEIGHT_BYTES)}),
        ("tensor_parallel", {("all-reduce", "activations", 2 * 8 * 4)}),
        (
            "fsdp",
            {
                ("all-gather", "parameters", WEIGHT_BYTES / 2),
                ("reduce-scatter", "gradients", WEIGHT_BYTES / 2),
            },
        ),
    ],
)
def test_bytes_are_reported_by_kind_group_and_what_they_carry(jobs, name, flows):
    reported = jobs.recorded(name).load("job").collectives
    assert {(flow.kind, flow.carries, flow.bytes_per_step) for flow in reported} == flows
    assert {flow.ranks for flow in reported} == {"0-1"}


def test_comm_hook_is_left_to_the_job(jobs):
    assert [process.answer for process in jobs["comm_hook"]] == [STEPS, STEPS]


def test_optimizer_inside_another_is_timed(jobs):
    for process in jobs["zero"]:
        assert (process.steps["optimizer"] >= MOST_OF_A_PAUSE).all()


def test_waiting_for_a_peer_inside_a_checkpoint_is_checkpoint_time(jobs):
    seconds = jobs["sharded_checkpoint"][0].steps["checkpoint"]
    assert list(seconds > 0) == [False, False, True, False]


def test_losses_are_bit_identical_without_the_probe(jobs, tmp_path):
    bare = Jobs(tmp_path, "distributed", "ddp", "fsdp", probed=False)
    assert not bare.files
    for name in ("ddp", "fsdp"):
        assert [p.answer for p in bare[name]] == [p.answer for p in jobs[name]]
        assert len(set(bare[name][0].answer)) == STEPS


def test_spawned_ranks_are_told_apart_without_a_launchers_variables(spool):
    source = """
        import os
        import time

        import torch
        import torch.distributed as dist

        def train(rank):
            store = "file://" + os.path.abspath("store")
            dist.init_process_group("gloo", store, rank=rank, world_size=2)
            weight = torch.ones(1, requires_grad=True)
            for _ in range(3):
                weight.sum().backward()
                dist.all_reduce(weight.grad)
            time.sleep(0.1)  # Or gloo's teardown can deadlock with its own threads.
            dist.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    run_source(spool, source)
    assert [(file.rank, len(file.windows())) for file in step_files(spool)] == [(0, 3), (1, 3)]
