"""Writes a run to MLflow. Its own variables choose the server, the experiment and the run."""

import os

import mlflow
from mlflow.entities import Metric, RunTag

from telemetry.exports.tracked import PREFIX, Tracked


def write(run: Tracked) -> str:
    client = mlflow.MlflowClient()
    existing = os.environ.get("MLFLOW_RUN_ID")  # Its state is then left as it is.
    target = existing or _new_run(client, run.run_id)
    curves = [
        Metric(name, value, round(1000 * time), step)
        for step, time, values in run.points
        for name, value in values.items()
    ]
    tags = [RunTag(name, text) for name, text in run.labels.items()]
    client.log_batch(target, metrics=curves, tags=tags)
    for name, value in run.figures.items():
        client.log_metric(target, name, value)
    client.log_text(target, run.text, f"{PREFIX}diagnosis.txt")
    if not existing:
        client.set_terminated(target)
    return f"MLflow's run {target}"


def _new_run(client: mlflow.MlflowClient, name: str) -> str:
    experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or (
        mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", "telemetry")).experiment_id
    )
    return str(client.create_run(experiment, run_name=name).info.run_id)
