"""Writes a run to Weights & Biases. Its own variables choose the project, the run and the mode."""

import os
from html import escape

import wandb

from telemetry.exports.tracked import PREFIX, Tracked

STEP = f"{PREFIX}step"  # W&B's own step only rises, and an existing run has used it up.


def write(run: Tracked) -> str:
    is_existing = "WANDB_RUN_ID" in os.environ
    # What it would collect by itself describes this command and machine, and not the job.
    settings = wandb.Settings(
        console="off", disable_git=True, save_code=False, x_disable_stats=True, x_disable_meta=True
    )
    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", None if is_existing else "telemetry"),
        name=None if is_existing else run.run_id,
        resume="allow" if is_existing else None,
        settings=settings,
    ) as target:
        target.define_metric(f"{PREFIX}*", step_metric=STEP)
        for point in run.points:
            target.log({STEP: point.step, **point.values})
        text = wandb.Html(f"<pre>{escape(run.text)}</pre>")
        target.summary.update({**run.figures, **run.labels, f"{PREFIX}diagnosis": text})
        return f"W&B's run {target.id}"
