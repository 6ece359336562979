"""A learning-rate schedule that a log's settings state. The job has taken 100 steps."""

import json

import pytest

from tests.telemetry.importers.samples import START, lines


def dotted(**settings):
    return "".join(f"gpu1:   {name} {'.' * 20} {value}\n" for name, value in settings.items())


OPENSEQ2SEQ = (
    " 'lr_policy': <function transformer_policy at 0x1>,\n 'lr_policy_params': {'d_model': 100,\n"
    "   'learning_rate': 2.0,\n   'warmup_steps': 400},\n 'optimizer_params': {'max_lr': 1e-9},\n"
)
MEGATRON = {"lr": 0.003, "min_lr": 0.001, "lr_decay_style": "cosine", "scheduler_name": None}
SETTINGS = {
    "OpenSeq2Seq": (OPENSEQ2SEQ, 0.01, 400, "inverse-square-root", 0.0025),
    "Megatron": (
        dotted(**MEGATRON, lr_decay_iters=None, lr_warmup_iters=20, train_iters=180),
        *(0.003, 20, "cosine", 0.002),
    ),
    "Megatron by samples": (
        dotted(**MEGATRON, global_batch_size=8, lr_decay_samples=1440, lr_warmup_samples=160),
        *(0.003, 20, "cosine", 0.002),
    ),
    "Hugging Face": (
        "learning_rate=2e-05,\nlr_scheduler_type=SchedulerType.LINEAR,\nwarmup_ratio=0.0,\n"
        "warmup_steps=200,\n",
        *(2e-5, 200, "linear", 1e-5),
    ),
    "Hugging Face on one line": (
        "Arguments(learning_rate=0.1, lr_scheduler_type=<SchedulerType.CONSTANT: 'constant'>, "
        "warmup_steps=9)\n",
        *(0.1, None, "none", 0.1),
    ),
    "Caffe": (
        'base_lr: 0.1\nlr_policy: "multistep"\ngamma: 0.5\nstepvalue: 50\nstepvalue: 500\n',
        *(0.1, None, "steps", 0.05),
    ),
    "DeepSpeed": (
        dotted(
            scheduler_name="WarmupDecayLR",
            scheduler_params={
                "warmup_max_lr": 4e-4,
                "warmup_num_steps": 50,
                "total_num_steps": 150,
            },
        ),
        *(4e-4, 50, "linear", 2e-4),
    ),
}


def summary_of(user, settings, **more):
    rows = ({"step": n, "timestamp": START + n, "loss": 1 / n, **more} for n in range(1, 101))
    user.imports(settings + lines(map(json.dumps, rows)))
    return user.ask("diagnose", "job")["summary"]


@pytest.mark.parametrize("trainer", SETTINGS)
def test_settings_answer_the_question_and_are_marked_as_given(user, trainer):
    settings, *expected = SETTINGS[trainer]
    summary = summary_of(user, settings)
    rate = summary["learning_rate"]
    found = [rate[key] for key in ("peak", "warmup_end_step", "decay", "last")]
    assert (found, rate["is_given"]) == (pytest.approx(expected), True)
    assert summary["given"][-1]["name"] == "schedule"
    assert "is given by the job's settings" in user.type("diagnose", "job", "--details")[1]


def test_rates_that_the_log_prints_overrule_its_settings(user):
    rate = summary_of(user, OPENSEQ2SEQ, lr=0.5)["learning_rate"]
    assert (rate["peak"], rate["is_given"]) == (0.5, False)
