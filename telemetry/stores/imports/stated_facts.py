"""Adds what a user says about a job to what its logs said."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from telemetry.models.given import Given
from telemetry.models.run import Run

FACTS = ("link_bytes_per_second", "parameters", "gradient_bits", "nodes", "gpus_per_node")


def with_facts(run: Run, facts: Mapping[str, Any]) -> Run:
    """Returns the run with the user's facts, which override those from its logs."""
    stated = {name: facts[name] for name in FACTS if facts.get(name)}
    if each := stated.pop("gpus_per_node", None):
        gpus = run.given.gpus
        seen = sum(bool(node.counters.traces) for node in run.nodes)
        nodes = stated.get("nodes") or run.given.nodes
        if not nodes and gpus and not gpus % each:
            stated["nodes"] = gpus // each
        elif nodes or seen:
            stated["gpus"] = each * (nodes or seen)
        else:
            warning = (
                "The number of nodes, without which --gpus-per-node is not used: give --nodes."
            )
            run = replace(run, warnings=(*run.warnings, warning))
    return replace(run, given=run.given.overridden_by(Given(**stated)))
