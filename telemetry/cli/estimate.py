"""`telemetry estimate`."""

import argparse
import json
from dataclasses import asdict

from telemetry.models.diagnosis import SCHEMA
from telemetry.models.exchange import BACKWARD, NEGLIGIBLE, STRATEGIES, Estimate, Plan, ample_rate
from telemetry.text.report import table
from telemetry.text.units import bit_rate, counted, duration, size

EXAMPLE_COMPUTE_SECONDS = (0.1, 1.0, 10.0)


def main(options: argparse.Namespace) -> int:
    plan = Plan(
        options.parameters,
        options.nodes,
        options.gpus_per_node,
        options.link,
        options.gradient_bits,
        options.compute_time,
        options.servers,
    )
    if options.servers and options.strategy not in (None, "parameter-server"):
        options.usage_error("--servers goes with --strategy parameter-server")
    chosen = plan.estimate(options.strategy or STRATEGIES[-1 if options.servers else 0])
    if options.json:
        print(json.dumps({"schema": SCHEMA, **asdict(chosen)}, indent=2))
        return 0
    print(
        f"{plan.parameters:,.0f} parameters, {size(chosen.gradient_bytes)} of "
        f"{plan.gradient_bits}-bit gradients, on {counted(plan.nodes, 'node')} of "
        f"{counted(plan.gpus_per_node, 'GPU')} at {bit_rate(plan.link_bytes_per_second)}\n"
    )
    rows = [chosen] if options.strategy or options.servers else list(map(plan.estimate, STRATEGIES))
    headings = ["", "each way, per node", "on the wire", "step", "ample link"]
    print(table([row[: 5 if plan.compute_seconds else 3] for row in (headings, *map(_row, rows))]))
    if not chosen.bytes_per_step:
        print("\nOn one node nothing crosses the link. PCIe and NVLink are not estimated.")
    elif plan.compute_seconds:
        print(
            f"\nThe shorter step has the exchange hidden under the backward pass ({BACKWARD:.0%} "
            f"of the compute).\nAn ample link adds at most {NEGLIGIBLE:.0%} to the step."
        )
    else:
        rates = ", ".join(
            f"{bit_rate(ample_rate(chosen.bytes_per_step, seconds))} for {duration(seconds)}"
            for seconds in EXAMPLE_COMPUTE_SECONDS
        )
        print(
            f"\nThe network stops mattering to {chosen.strategy} at a rate that depends on a "
            f"step's compute:\n{rates}. Give yours with --compute-time."
        )
    return 0


def _row(found: Estimate) -> list[str]:
    low, high = (
        duration(each or 0.0) for each in (found.step_seconds_low, found.step_seconds_high)
    )
    return [
        found.strategy,
        size(found.bytes_per_step),
        duration(found.network_seconds),
        low if low == high else f"{low} to {high}",
        bit_rate(found.ample_bytes_per_second or 0.0),
    ]
