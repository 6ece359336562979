"""Process trees as launchers make them. test_command.py has real ones."""

import os
from dataclasses import replace

import pytest

from collectors.watch.choice import JobSelector
from collectors.watch.jobs import ProcessTable
from collectors.watch.processes import ProcessInfo
from collectors.watch.records import WatchError

IDLE = ProcessInfo(0, 0, "ana", "", [], True, 0, 0.0, False, None, None, *[False] * 3, frozenset())
TORCH = {"has_framework": True}
BUSY = {"cores": 1.0, **TORCH}
RANK = {"has_collectives": True, **BUSY}
OTHERS = {"is_readable": False, "user": "bo", "may_use_gpu": True}
BASE = 10**8  # Above any real process id, ours included.


def process(pid, parent, command, **facts):
    words = command.split()
    facts = {"name": os.path.basename(words[0]), "command": words, **facts}
    return replace(IDLE, pid=BASE + pid, parent=BASE + parent, **facts)


def choice(*processes):
    return JobSelector(ProcessTable({each.pid: each for each in processes}))


def ranks(job):
    return {pid - BASE: rank for pid, rank in job.ranks.items()}


def torchrun(pid, parent=0, port=1, **facts):
    yield process(pid, parent, "/env/bin/python3.11 /env/bin/torchrun train.py", **TORCH, **facts)
    for rank in (0, 1):
        ranked = facts | {"rank_and_size": (rank, 4), "rendezvous": f"a:{port}"}
        yield process(pid + 1 + rank, pid, "python -u train.py", **RANK, **ranked)
        worker = {"name": "pt_data_worker", **BUSY, **ranked}
        yield process(pid + 3 + rank, pid + 1 + rank, "python -u train.py", **worker)


BYSTANDERS = [
    process(90, 0, "python /env/bin/jupyter-lab", **BUSY),
    process(91, 90, "python -m ipykernel_launcher -f k.json", gpus=frozenset("g"), **TORCH),
    process(92, 0, "python /env/bin/tensorboard --logdir .", **BUSY),
    process(93, 0, "vim train.py", rank_and_size=(0, 2), cores=0.5),
    process(94, 93, "python /env/jedi/inference/compiled/subprocess/__main__.py", **BUSY),
    process(95, 0, "python", **TORCH),
    process(96, 0, "bash", rank_and_size=(0, 2)),
    process(97, 0, "python -P -m collectors.recorder.daemon", rank_and_size=(0, 2)),
]
SHAPES = {
    "torchrun": (list(torchrun(10)), {11: 0, 12: 1}),
    "srun torchrun": (
        [process(1, 0, "slurmstepd", user="root"), *torchrun(10, 1, rank_and_size=(1, 2))],
        {11: 0, 12: 1},
    ),
    "srun with a shell in front": (
        [
            process(1, 0, "slurmstepd", user="root"),
            *(process(2 + n, 1, "bash run.sh", rank_and_size=(4 + n, 8)) for n in (0, 1)),
            *(process(4 + n, 2 + n, "python train.py", rank_and_size=(4 + n, 8)) for n in (0, 1)),
        ],
        {4: 4, 5: 5},
    ),
    "spawn": (
        [
            process(1, 0, "python train.py", **TORCH),
            process(2, 1, "python -c resource_tracker"),
            *(process(n, 1, "python -c spawn_main", **RANK) for n in (3, 4)),
        ],
        {3: None, 4: None},
    ),
    "lightning": (
        [
            process(1, 0, "python train.py", **RANK),
            process(2, 1, "python train.py", rendezvous="a:1", **RANK),
            process(3, 1, "python train.py", **BUSY),
        ],
        {1: None, 2: None},
    ),
    "one process and its forks": (
        [process(1, 0, "python train.py", **TORCH), process(2, 1, "python train.py", **BUSY)],
        {1: None},
    ),
    "ranks in a pod's environment": (
        [
            process(1, 0, "python train.py", rank_and_size=(3, 8), **RANK),
            process(2, 1, "python -c spawn_main", rank_and_size=(3, 8), **BUSY),
            process(3, 0, "python sync_logs.py", rank_and_size=(3, 8)),
        ],
        {1: 3},
    ),
    "another user's torchrun": (
        [
            process(1, 0, "python -m torch.distributed.run train.py", **OTHERS),
            *(process(n, 1, "python train.py", **OTHERS) for n in (2, 3)),
        ],
        {2: None, 3: None},
    ),
    "a notebook that trains": ([process(1, 90, "python -m ipykernel_launcher", **BUSY)], {1: None}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_all_ranks_are_found_and_nothing_else(shape):
    processes, wanted = SHAPES[shape]
    job, notes = choice(*processes, *BYSTANDERS).detect()
    assert (ranks(job), notes) == (wanted, [])


def test_tools_and_idle_prompts_are_no_job():
    with pytest.raises(WatchError, match="found no training job"):
        choice(*BYSTANDERS).detect()


@pytest.mark.parametrize(
    "processes",
    [
        [*torchrun(10), *torchrun(20, port=2)],
        [*torchrun(10, network=7), *torchrun(20, network=8)],
        [
            process(1, 0, "slurmstepd", user="root"),
            process(2, 1, "bash sweep.sh", rank_and_size=(0, 1)),
            *(process(n, 2, "python train.py", rank_and_size=(0, 1), **BUSY) for n in (11, 21)),
        ],
    ],
    ids=["two torchruns", "two containers", "two experiments of one batch script"],
)
def test_two_jobs_never_merge_and_each_is_listed_with_its_flag(processes):
    with pytest.raises(WatchError, match=rf"(?s)2 jobs.*--pid {BASE + 11} .*--pid {BASE + 21} "):
        choice(*processes).detect()


@pytest.mark.parametrize("far", [{"network": 7}, OTHERS], ids=["container", "user"])
def test_own_job_comes_first_and_the_other_is_named(far):
    job, notes = choice(*torchrun(10, **far), *torchrun(20)).detect()
    assert ranks(job) == {21: 0, 22: 1}
    assert f"--pid {BASE + 11}" in notes[1]


@pytest.mark.parametrize("pid", [1, 10, 12, 14], ids=["shell", "launcher", "rank", "worker"])
def test_any_process_of_a_job_names_all_of_it(pid):
    among = choice(process(1, 0, "bash"), *torchrun(10, 1), *torchrun(20, port=2))
    assert ranks(among.by_pids([BASE + pid])) == {11: 0, 12: 1}


def test_unknown_program_is_watched_when_it_is_named():
    job = choice(process(1, 0, "./darknet train"), *torchrun(10)).by_pids([BASE + 1])
    assert [each.command[0] for each in job.processes] == ["./darknet"]


def test_unknown_program_that_works_alone_is_a_trainer_without_the_gpus_of_others():
    among = choice(process(1, 0, "sh train.sh", cores=1.0), process(2, 1, "./darknet", cores=1.0))
    job = among.by_pids([BASE + 2])
    assert (ranks(job), job.gpus, len(job.processes)) == ({2: None}, frozenset(), 1)
    assert ranks(among.by_pids([BASE + 1])) == {}  # Its child would pass for a loader.


def test_gpus_are_the_jobs_own_only_if_every_rank_is_accounted_for():
    def gpus(*each):
        facts = ({"gpus": frozenset(own), "may_use_gpu": True, **RANK} for own in each)
        trainers = (process(2 + n, 1, "python train.py", **f) for n, f in enumerate(facts))
        return choice(process(1, 0, "mpirun"), *trainers).detect()[0].gpus

    assert gpus("a", "b") == {"a", "b"}
    assert gpus("a", "") is None
