"""`srun --container-image`, under real Slurm with a stand-in for pyxis."""

import re
import tempfile
from pathlib import Path

import pytest

from tests.testbed import pyxis, slurm, sshd
from tests.testbed.launching import TRAIN, Site, assert_is_whole, recipe, verdicts
from tests.testbed.test_srun import submit

SLOW_TRAIN = TRAIN.replace("0.02", "0.1")  # So that it outlasts the start of a recorder.
SHOWS_ITS_SETTINGS = "sh -c 'cat /data/file; echo \" $PYTHONPATH $HOME\"'"


@pytest.fixture(scope="module")
def folder():
    if reason := pyxis.why_not():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        pyxis.make_image(Path(name, "image"), SLOW_TRAIN)
        Path(name, "data").mkdir()
        Path(name, "data/file").write_text("mounted")
        yield Path(name)


@pytest.fixture(scope="module")
def scheduler(cluster, folder):
    with (
        sshd.Logins(cluster, shared_home=True) as logins,
        slurm.Slurm(logins, more_config=pyxis.install(folder)) as started,
    ):
        yield logins, started.variables


@pytest.fixture
def site(scheduler, folder):
    logins, variables = scheduler
    return Site(logins, IMAGE=folder / "image", DATA=f"{folder / 'data'}:/data", **variables)


def test_containers_on_two_nodes_give_every_step_and_keep_the_images_path(site):
    answer = site.run(recipe("Slurm with pyxis and enroot").replace("python ", "python3 "))
    assert (answer.stdout, verdicts(answer)) == ("trained\n" * 4, ["2 nodes, 4 ranks"])
    assert "telemetry: " not in answer.stderr
    assert_is_whole(site.only_run(), 2)
    assert len(list(site.store().home.glob("runs/*/*"))) == 2  # One folder for each node.


@pytest.mark.parametrize(
    "line",
    [
        "{wrap} srun --container-image $IMAGE --container-mounts $DATA",
        pytest.param(
            "PYXIS_CONTAINER_IMAGE=$IMAGE PYXIS_CONTAINER_MOUNTS=$DATA {wrap} srun",
            marks=pytest.mark.extended,
        ),
        "salloc -Q --container-mounts=$DATA {wrap} srun --container-image=$IMAGE",
        pytest.param(
            "salloc -Q --container-image=$IMAGE --container-mounts=$DATA {wrap} srun",
            marks=pytest.mark.extended,
        ),
    ],
)
def test_users_own_mounts_and_variables_are_kept(site, line):
    task = f"--container-env=HOME {SHOWS_ITS_SETTINGS}"
    answer = site.run(f"{line.format(wrap='telemetry run --')} {task}")
    home = site.logins.home("host0")
    assert answer.stdout == f"mounted /.telemetry/lib/collectors/probe/boot:/library {home}\n"


@pytest.mark.extended
def test_mounts_of_a_batch_script_are_kept_and_export_none_gives_steps(site, folder):
    task = "sh -c 'cat /data/file && python3 /train.py'"
    script = (
        f"#!/bin/sh\n#SBATCH --container-mounts={folder}/data:/data\n"
        f"telemetry run -- srun --export=NONE --container-image=$IMAGE {task}\n"
    )
    _, output = submit(site, script, "--nodes 2")
    assert output.count("mounted") == 2
    assert "telemetry: " not in output
    assert_is_whole(site.only_run(), 1)


@pytest.mark.extended
def test_node_that_lacks_the_recording_runs_its_task_and_says_what_to_do(site):
    line = "telemetry run -- srun -w host1 --container-image=$IMAGE python3 /train.py"
    answer = site.run(line, TELEMETRY_HOME="/run/lock/home")
    assert answer.stdout == "trained\n"
    assert re.search("telemetry: no steps are recorded on host1.*TELEMETRY_HOME", answer.stderr)


def test_srun_inside_a_wrapped_script_gets_a_warning(site):
    site.put("inner.sh", "srun --container-image=$IMAGE sh -c 'sleep 1; python3 /train.py'\n")
    answer = site.run("telemetry run -- sh inner.sh")
    assert answer.stdout == "trained\n"
    assert "Put `telemetry run --` right before srun." in answer.stderr
