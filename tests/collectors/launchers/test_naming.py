"""One job's wrappers agree on a run id, and two jobs' wrappers do not."""

import json
import re
import shlex
import subprocess

import pytest

from collectors.launchers.commands import LaunchCommand
from collectors.launchers.naming import NAMESPACE_FILE, run_id_for
from collectors.storage.recording import is_run_id

TORCHRUN = "torchrun --nnodes=2 --nproc_per_node 8"
C10D = f"{TORCHRUN} --rdzv_backend c10d --rdzv_endpoint"
JOB = "SLURM_CLUSTER_NAME=lab SLURM_JOB_ID=42"
STEP = f"{JOB} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=$N"
OWN_STEP = f"{JOB} SLURM_STEP_ID=$N SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0"
MPI = "OMPI_COMM_WORLD_RANK=$N OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=7"
HOROVOD = "HOROVOD_RANK=$N HOROVOD_SIZE=2 HOROVOD_GLOO_RENDEZVOUS_ADDR=10.0.0.1"
RANKS = "RANK=$N WORLD_SIZE=2"
UUID = "6a1e47c0-0000-4000-8000-00000000000"
TF_CONFIG = shlex.quote(json.dumps({"cluster": {"worker": ["gpu1:2222", "gpu0:2222"]}}))
OWN_NAME = r"\d{8}-\d{6}-\w{4}"


@pytest.fixture
def name(tmp_path):
    """The id on node N, for a line that starts with its variables."""

    def on_node(line, number=0, host="gpu"):
        words, variables = shlex.split(line.replace("$N", str(number))), {}
        while re.match(r"\w+=", words[0]):
            variables.update([words.pop(0).split("=", 1)])
        return run_id_for(LaunchCommand.read(words, variables), f"{host}{number}", tmp_path)

    return on_node


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"{STEP} python t.py", r"lab-42\.0"),
        (f"{STEP} SLURM_ARRAY_JOB_ID=40 SLURM_ARRAY_TASK_ID=2 ./t.sh", r"lab-40_2\.0"),
        (f"{STEP} {C10D} gpu0 --rdzv_id 123 t.py", r"lab-42\.0"),
        (f"{STEP} sh -c '{TORCHRUN} --master_addr $(head -1 hosts) t.py'", r"lab-42\.0"),
        (f"{OWN_STEP} {TORCHRUN} --master_addr gpu0 --node_rank $N t.py", "lab-42-t-gpu0-29500"),
        (f"{JOB} {RANKS} python t.py", "lab-42"),
        (f"{MPI} ./a.out", r"mpi-\w{10}"),
        (f"{OWN_STEP} {MPI} ./a.out", r"lab-42-mpi-\w{10}"),
        ("PMI_RANK=$N PMI_SIZE=2 I_MPI_HYDRA_UUID=a ./a.out", r"mpi-\w{10}"),
        (f"{HOROVOD} HOROVOD_GLOO_RENDEZVOUS_PORT=1 python t.py", r"horovod-\w{10}"),
        (f"{TORCHRUN} --master-addr GPU0 --rdzv-id $N dir/t.py --nnodes 1", "t-gpu0-29500"),
        (f"uv run --frozen {C10D}=gpu0:1 --rdzv-id=a --nnodes 1:4 t.py", "t-gpu0-1-a"),
        ("python -m torch.distributed.run --nnode 2 --master_addr gpu0 -m t", "gpu0-29500"),
        (f"HEAD=gpu0 bash -lc 'cd x; {C10D} \"$HEAD:1\" t.py'", "t-gpu0-1"),
        ("PET_NNODES=2 PET_MASTER_ADDR=gpu0 torchrun t.py", "t-gpu0-29500"),
        ("accelerate launch --num_machines 2 --main_process_ip gpu0 t.py", "t-gpu0-29500"),
        ("deepspeed --no_ssh --node_rank $N --master_addr gpu0 t.py", "t-gpu0-29500"),
        (f"env {RANKS} MASTER_ADDR=gpu0 python -m t --strategy deepspeed", "gpu0-29500"),
        (f"{RANKS} MASTER_ADDR=gpu0 TORCHELASTIC_RUN_ID=none python t.py", "gpu0-29500"),
        (f"{RANKS} MASTER_PORT=1$N TORCHELASTIC_RUN_ID={UUID}0 ./t", "torchrun-6a1e47c0"),
        ("JAX_COORDINATOR_ADDRESS=gpu0:1234 python t.py", "gpu0-1234"),
        (f"TF_CONFIG={TF_CONFIG} python t.py", "gpu0-2222"),
    ],
)
def test_nodes_of_one_job_agree(name, line, expected):
    assert name(line, 0) == name(line, 1)
    assert re.fullmatch(expected, name(line))


@pytest.mark.parametrize(
    "line",
    [
        "python t.py",
        f"{RANKS} python t.py",
        "RANK=0 WORLD_SIZE=1 MASTER_ADDR=gpu0 python t.py",
        "RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost TORCHELASTIC_RUN_ID=none python t.py",
        "RANK=0 WORLD_SIZE=2 MASTER_ADDR=gpu0 MASTER_PORT=1$N python t.py",
        f"{RANKS} MASTER_ADDR=gpu$N TORCHELASTIC_RUN_ID=job python t.py",
        "WORLD_SIZE=2 MASTER_ADDR=gpu0 mpirun ./a.out",
        "torchrun --nproc_per_node 8 --master_addr gpu0 t.py",
        f"{TORCHRUN} --master_addr 127.0.0.1 t.py",
        f"{C10D} gpu0 --rdzv_id $N t.py",
        f"{C10D} localhost:0 t.py",
        f"SLURM_JOB_ID=4$N {TORCHRUN} --master_addr gpu0 t.py",
        "SLURM_JOB_ID=4 SLURM_ARRAY_JOB_ID=4 SLURM_ARRAY_TASK_ID=$N python t.py",
        f"{STEP} SLURM_STEP_ID=$N python t.py",
        f"{STEP} SLURM_CLUSTER_NAME=lab$N python t.py",
        f"{STEP} torchrun --standalone t.py",
        f"{STEP} {TORCHRUN} --master_addr gpu0 --master_port 100$N t.py",
        f"{STEP} SLURM_STEP_NUM_TASKS=4 {TORCHRUN} --master_addr gpu$N t.py",
        f"{MPI} OMPI_MCA_orte_precondition_transports=$N ./a.out",
        f"{HOROVOD} HOROVOD_GLOO_RENDEZVOUS_PORT=1$N python t.py",
        "JOB_COMPLETION_INDEX=$N python t.py",
    ],
)
def test_two_jobs_never_agree(name, line):
    assert name(line, 0) != name(line, 1)


def test_first_node_may_call_itself_localhost(name):
    line = f"{TORCHRUN} --master_addr {{}} t.py"
    assert name(line.format("localhost"), 0) == name(line.format("gpu0"), 1)


def test_requeue_on_other_nodes_keeps_the_id(name):
    line = f"{STEP} SLURM_RESTART_COUNT=$N {C10D} gpu$N:29500 --rdzv_id 7$N t.py"
    assert name(line, 0) == name(line, 1)


@pytest.mark.parametrize("step", ["", "SLURM_STEP_ID=4294967290"], ids=["sbatch", "salloc"])
def test_wrappers_in_one_allocation_are_numbered_and_so_again_after_a_requeue(name, step):
    line = f"{JOB} {step} SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_RESTART_COUNT={{}} python t.py"
    assert [name(line.format(restart)) for restart in "0011"] == ["lab-42", "lab-42-2"] * 2


@pytest.mark.parametrize(
    ("task", "second"), [("bash --norc", "lab-42.0-2"), ("sh -s x", "lab-42.0")]
)
def test_commands_typed_in_an_interactive_step_are_runs_of_their_own(name, task, second):
    with subprocess.Popen(task.split(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdin.write(b"echo\n")
        shell.stdin.flush()
        shell.stdout.readline()
        line = f"{STEP} SLURM_PTY_PORT=1 SLURM_TASK_PID={shell.pid} python t.py"
        assert [name(line), name(line)] == ["lab-42.0", second]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_pods_are_named_by_their_namespace_and_job(name, tmp_path):
    pod = "KUBERNETES_SERVICE_HOST=10.96.0.1"
    write(tmp_path / "etc/resolv.conf", "search speech.svc.cluster.local svc.cluster.local\n")
    assert name(f"{pod} {RANKS} MASTER_ADDR=a-master-0 ./t") == "speech-a-master-0-29500"
    write(tmp_path / NAMESPACE_FILE, "vision")
    hosts = ("resnet-master-", "resnet-worker-")
    assert {name(f"{pod} {RANKS} ./t", host=host) for host in hosts} == {"vision-resnet"}
    assert re.fullmatch(OWN_NAME, name(f"{pod} ./t", host="notebook-"))


def test_indexed_job_is_one_run_only_if_its_pods_can_find_each_other(name, tmp_path):
    line = "JOB_COMPLETION_INDEX=$N ./t"
    assert name(line, 3, "resnet-") == "resnet-3"
    write(tmp_path / "etc/hosts", "10.1.0.4\tresnet-3.peers.vision.svc.cluster.local\tresnet-3\n")
    assert name(line, 3, "resnet-") == "resnet"


@pytest.mark.parametrize(
    "settings",
    [
        "main_process_ip: 'gpu0'  # Head.\r\nmain_process_port: null\r\nnum_machines: 2\r\n",
        json.dumps({"num_machines": 2, "main_process_ip": "gpu0", "main_process_port": None}),
    ],
)
def test_accelerates_config_file_is_read(name, tmp_path, settings):
    write(tmp_path / "accelerate/default_config.yaml", settings)
    assert name(f"HF_HOME={tmp_path} accelerate launch t.py") == "t-gpu0-29500"
    given = f"accelerate launch --config_file {tmp_path}/accelerate/default_config.yaml"
    assert name(f"{given} --main_process_port 7 t.py") == "t-gpu0-7"


@pytest.mark.parametrize(
    "line",
    [
        f"{RANKS} MASTER_ADDR='{'a' * 300}\n\udcff' ./t",
        "TF_CONFIG='{\"cluster\": [1]}' ./t",
        'TF_CONFIG=\'{"cluster": {"a": [1, 2]}}\' ./t',
        "SLURM_JOB_ID=1 SLURM_STEP_ID=x SLURM_PROCID=-1 torchrun --nnodes",
        "accelerate launch --config_file /",
    ],
)
def test_odd_values_still_give_an_id(name, line):
    assert is_run_id(name(line))
