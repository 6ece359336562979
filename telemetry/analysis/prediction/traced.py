"""Fits the model of a step to profiler traces."""

from dataclasses import replace

import numpy as np

from collectors.probe.traffic import GRADIENTS
from telemetry.analysis import thresholds
from telemetry.analysis.critical_path import CriticalPath
from telemetry.analysis.evidence import Evidence
from telemetry.analysis.evidence.traced import TracedSteps
from telemetry.analysis.prediction.model import FittedStep, StepModel
from telemetry.models.traced import IN_PROCESS, WORKERS


def fit_trace(
    evidence: Evidence, traced: TracedSteps, path: CriticalPath, has_uneven_ranks: bool
) -> FittedStep:
    table, column, fed = evidence.table, path.busiest_column, int(path.loading.argmax())
    own_work = float(table.work[:, column].mean()) or 1.0
    loading, loader = float(path.loading.sum()), traced.ranks[fed].loader
    in_loader = path.share_of_loading(evidence, traced["idle_in_loader"].mean(axis=0))
    work = StepModel(
        compute=path.compute,
        optimizer=path.compute * float(table.per_step("optimizer")[column]) / own_work,
        host=path.compute * float(table.per_step("starved")[column]) / own_work,
        max_overlap=thresholds.MAX_OVERLAP,
        loading=loading,
        other=path.unexplained_idle,
    )
    flows = traced.collectives(traced.most_transferring)
    transfer = sum(each.transfer for each in flows)
    model = work.with_exchange(path.network, max(transfer, path.network))
    alternatives = []
    if flows and not traced.has_all_ranks:  # All of it may be a wait for a peer.
        alternatives.append(replace(work, other=work.other + path.network))
    elif path.pipeline_bubble and not traced.pairs_calls:  # A slow link may be in that wait.
        waited = path.network + path.pipeline_bubble
        fewer = work.scaled(max(1 - path.pipeline_bubble / path.compute, 0.0), "compute", "host")
        alternatives.append(fewer.with_exchange(waited, waited))
    if loader == WORKERS and in_loader >= thresholds.SUBSTANTIAL * table.step_seconds:
        alternatives.append(model)  # It may have waited only as an epoch began.
        model = replace(model, loading=loading - in_loader, loader=table.step_seconds)
    gradients = [each for each in flows if each.flow.carries == GRADIENTS]
    largest = max(gradients, key=lambda each: each.transfer, default=None)
    scale = table.step_seconds / float(table.durations[:, column].mean())  # As the path is scaled.
    compute, data = (
        scale * float(np.quantile(seconds, 0.5, axis=1, method="lower").mean())
        for seconds in (table.work, table["data"])
    )
    knows_nodes = traced.has_all_ranks and all(rank.host for rank in traced.ranks)
    return FittedStep(
        model,
        table.step_count,
        table.noise,
        nodes=len(evidence.run.nodes),
        ranks=evidence.run.world_size,
        link_rate=None,
        is_timed=True,
        is_on_bus=bool(path.intra_node),
        has_uneven_ranks=has_uneven_ranks,
        gradient_share=sum(each.transfer for each in gradients) / transfer if transfer else 1.0,
        has_narrow_gradients=largest is not None and (largest.flow.bits or 32) <= 16,
        has_peers=bool(flows),
        typical=(compute, data) if traced.has_all_ranks or not flows else None,
        knows_nodes=knows_nodes or bool(traced.is_one_node) or not flows,
        fetches=(in_loader, traced.mean("fetch", fed)) if loader == IN_PROCESS else None,
        alternatives=tuple(alternatives),
    )
