"""How runs are compared, on generated ones."""

import shlex
import subprocess
from dataclasses import replace

import pytest

from collectors import metrics
from collectors.probe.environment import commit_of
from telemetry.analysis import diagnose
from telemetry.comparing import text, wording
from telemetry.comparing.result import compare_runs
from telemetry.comparing.sides import ComparedRun
from telemetry.models.diagnosis import FunctionTime, Stall
from telemetry.models.environment import Environment
from telemetry.models.given import Given
from telemetry.models.probed import CollectiveWait
from telemetry.models.stacks import Frame
from telemetry.text.secrets import without_secrets
from tests.commands import telemetry
from tests.servers import program
from tests.telemetry.analysis.generated import capped, generated


def side(run, name="run", **facts):
    run = replace(run, run_id=name, **facts)
    return ComparedRun.of(run, diagnose(run))


def lone(seconds=1.0, counters=None, name="run", given=None, **columns):
    run = generated(counters, ranks=1, nodes=1, compute=seconds, **columns)
    return side(run, name, given=given or Given(samples_per_step=8))


def test_longer_sequences_are_judged_by_tokens():
    a, b = (
        lone(s, given=Given(samples_per_step=8, tokens_per_step=t)) for s, t in ((1, 1), (2, 4))
    )
    speed = compare_runs([a], b).speed
    assert (speed.unit, speed.speedup) == ("tokens", pytest.approx(2))


def test_without_a_batch_size_the_batches_count_and_that_is_said():
    found = compare_runs([lone(1, given=Given())], lone(1.1, given=Given(), batches=4))
    assert found.speed.speedup == pytest.approx(4 / 1.1)
    assert "batches count as equal work" in found.warnings[0]


def test_it_says_so_when_only_step_time_is_known():
    found = compare_runs([lone(1)], lone(2, given=Given(), batches=0))
    assert "2.00× slower than run, in steps a second" in wording.conclusion(found)
    assert found.warnings[0].startswith("Only step time is known")


def on_cores(own, queued, others, limit=64):
    """The seconds of CPU in each step."""
    waiting = metrics.JOB_TASK_SECONDS.series(rank="0", role="trainer", state="queued")
    busy = metrics.CPU_SECONDS.series(mode="busy")
    of_job = {metrics.JOB_CPU_SECONDS.series(): own, metrics.JOB_CPU_LIMIT.series(): limit}
    return of_job | {waiting: queued, busy: own + others}


def test_busy_machine_is_not_blamed_on_the_job_and_fails_no_gate():
    quiet = lone(0.2, on_cores(1, 0, 0), data=0.8, data_cpu=0.8)
    busy = lone(0.4, on_cores(1, 1, 3), data=1.6, data_cpu=0.8, compute_cpu=0.2)
    found = compare_runs([quiet], busy, limit=0.1)
    assert (found.speed.cause, found.step.resource) == ("other-programs", None)
    assert not found.fails_gate
    assert found.warnings[0].startswith("Other programs took 1.5 cores on n0")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param((1, 0, 0), (1, 1, 0), id="it queues behind its own threads"),
        pytest.param((1, 0, 0), (2, 0, 30), id="others use only spare cores"),
        pytest.param((0.7, 0.3, 3), (2, 0, 0), id="it was the baseline that was disturbed"),
        pytest.param((8, 0, 30, 8), (16, 48, 60, 8), id="it overfills its own cores beside others"),
        pytest.param((1, 0, 0), (1.8, 0.2, 3), id="others explain only a part"),
    ],
)
def test_slowdown_that_other_programs_cannot_explain_fails(before, after):
    assert compare_runs([lone(1, on_cores(*before))], lone(2, on_cores(*after)), 0.1).fails_gate


@pytest.mark.parametrize(
    ("baselines", "seconds", "limit", "fails"),
    [
        ([1], 1.25, 0.1, True),
        ([1], 1.09, 0.1, False),
        ([1], 1.04, 0.01, False),
        ([1], 0.5, 0.1, False),
        ([1, 1.01, 0.99], 1.15, 0.1, True),
        ([0.85, 1, 1.2], 1.25, 0.1, False),
    ],
)
def test_gate_fails_only_beyond_both_the_limit_and_the_noise(baselines, seconds, limit, fails):
    assert compare_runs(list(map(lone, baselines)), lone(seconds), limit).fails_gate == fails


def test_one_pause_fails_no_gate():
    paused = lone(1, other=lambda step, _: 30.0 * (step == 20))
    found = compare_runs([lone(1)], paused, 0.1)
    assert (found.speed.slowdown > 0.5, found.fails_gate) == (True, False)


def test_pauses_that_recur_count():
    paused = lone(1, other=lambda step, _: 60.0 * (step in (15, 30)))
    assert compare_runs([lone(1)], paused, 0.1).fails_gate


def test_run_that_has_stalled_fails_the_gate_however_fast_its_steps_were():
    stalled = replace(lone().diagnosis, stall=Stall(3000, 40, 0, "n0", "data"))
    found = compare_runs([lone()], replace(lone(), diagnosis=stalled), 0.1)
    assert wording.describe_gate(found) == "FAILED: run has crashed, stalled or been stopped."


def function(name, seconds, line=1, folder="/ci/1"):
    return FunctionTime(
        name, f"{folder}/train.py", line, None, None, None, 0, "training", seconds, 1, 400
    )


def with_functions(run, *functions):
    return replace(run, diagnosis=replace(run.diagnosis, functions=functions))


def test_functions_that_moved_are_named_though_their_lines_and_folder_changed():
    a = with_functions(lone(1), function("forward", 0.9), function("augment", 0.1))
    now = (("forward", 0.93), ("augment", 0.6), ("log", 0.4))
    b = with_functions(lone(1.93), *(function(*each, 7, "/ci/2") for each in now))
    moved = [(each.name, each.a_seconds, each.b_seconds) for each in compare_runs([a], b).moved]
    assert moved == [("augment", 0.1, 0.6), ("log", None, 0.4)]
    assert compare_runs([lone(1)], b).moved == ()


def test_collective_that_moved_is_named():
    gradients, loss = (Frame(name, "train.py", 9) for name in ("step", "log_loss"))
    before = (CollectiveWait("all-reduce", gradients, 1.0),)
    after = (CollectiveWait("all-reduce", gradients, 0.5), CollectiveWait("all-gather", loss, 0.5))
    a, b = side(capped(wire=0.4), collective_waits=before), side(capped(), collective_waits=after)
    [moved] = compare_runs([a], b).moved
    assert (moved.name, moved.b_seconds) == ("all-gather in log_loss", pytest.approx(0.4))


def changes(*environments):
    a, b = (replace(lone(), environment=each) for each in environments)
    return {each.name: (each.a, each.b) for each in compare_runs([a], b).settings}


def test_arguments_are_compared_by_flag_and_not_by_spelling():
    commands = (
        "torchrun --rdzv-id 1 --standalone train.py --lr=0.1 --bf16 model.depth=12",
        "torchrun --rdzv-id 2 --standalone train.py model.depth=24 --lr 0.1",
    )
    found = changes(*(Environment(tuple(each.split())) for each in commands))
    assert found == {"--bf16": ("given", None), "model.depth": ("12", "24")}


def test_what_one_run_did_not_record_is_no_difference():
    noted = Environment(("python",), "a" * 40, {"torch": "2.5"}, {"OMP_NUM_THREADS": "1"})
    assert changes(Environment(), noted) == {}
    assert changes(noted, replace(noted, versions={"torch": "2.6"})) == {"torch": ("2.5", "2.6")}


@pytest.mark.parametrize(
    "command",
    [
        "train.py --hf-token s3cret",
        "train.py --wandb_api_key=s3cret",
        "env AWS_SECRET_ACCESS_KEY=s3cret train.py",
        "docker run -e HF_TOKEN=s3cret image",
        "train.py db.password=s3cret",
        "train.py --data https://ana:s3cret@host/set",
        "train.py --data=https://host/set?X-Amz-Signature=s3cret&b=c",
        "sh -c 'huggingface-cli login --token s3cret && train.py'",
        "train.py hf_s3crets3crets3crets3cret",
        """train.py --config '{"api_key": "s3cret"}'""",
        "curl -H 'Authorization: Bearer s3cret' host",
        "train.py --password 'my s3cret'",
        "train.py --password='my s3cret'",
        "env DB_PASS='my s3cret' train.py",
        "bash -c 'train.py --hf-token \\\n  s3cret'",
        "srun --export=ALL,DB_PASS=s3cret train.py",
        "curl -H 'Authorization: Basic s3cret' -u ana:s3cret host",
        "train.py --db postgresql://ana:p@s/s3cret@db",
        "train.py --api-keys s3cret --secret-value s3cret wandb.api_key s3cret",
        "train.py --notify https://discord.com/api/webhooks/1/s3cret",
    ],
)
def test_secrets_in_a_command_are_masked(command):
    assert "s3cret" not in " ".join(without_secrets(shlex.split(command)))


def test_ordinary_arguments_are_not_masked():
    words = shlex.split("python -u t.py --tokenizer gpt2 --max-tokens=9 --use-auth --data s3://a/b")
    assert list(without_secrets(words)) == words


def test_markdown_keeps_a_runs_name_as_text():
    name = "<img src=x> | @everyone [a](http://b) #12"
    written = text.as_markdown(compare_runs([lone(1)], lone(2, name=name), 0.1))
    heading = next(line for line in written.splitlines() if line.startswith("|"))
    assert heading.replace("\\|", "").count("|") == 5
    for markup in (" <img", "@everyone", "[a]", "http://", "#12"):
        assert markup not in written


@pytest.mark.parametrize("limit", ["10", "0.1", "-5%", "ten%"])
def test_limit_that_is_no_percentage_is_refused(limit):
    answer = telemetry("compare", "a", "b", f"--fail-if-slower={limit}")
    assert (answer.returncode, "such as 10%" in answer.stderr) == (2, True)


@pytest.mark.parametrize(
    "then", ["true", "git pack-refs --all", "git checkout -q --detach", "git worktree add -q tree"]
)
def test_commit_is_read_as_git_reads_it(tmp_path, then):
    program("git")
    script = "git init -q && git -c user.name=t -c user.email=t@t commit -qm a --allow-empty"
    script += f" && {then} && mkdir -p tree/src && git rev-parse HEAD"
    head = subprocess.check_output(script, shell=True, cwd=tmp_path, text=True).strip()
    assert commit_of(str(tmp_path / "tree/src")) == head
    assert commit_of("/proc") is None
