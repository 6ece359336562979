"""What a comparison needs of one run, so that the run itself need not be kept."""

from dataclasses import dataclass, field

from collectors.metrics import GPU_INFO
from telemetry.analysis.evidence.steps import StepTable
from telemetry.analysis.throughput import wall_seconds_per_step
from telemetry.comparing.interference import Interference, find_interference
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.environment import Environment
from telemetry.models.probed import CollectiveWait
from telemetry.models.run import Run

UNITS = ("tokens", "samples", "batches", "steps")  # Of work. The best comes first.


@dataclass(frozen=True)
class ComparedRun:
    diagnosis: Diagnosis
    work_per_step: dict[str, float] = field(default_factory=lambda: {"steps": 1.0})  # By unit.
    facts: dict[str, str] = field(default_factory=dict)  # Of its set-up, as text.
    environment: Environment = field(default_factory=Environment)
    collectives: tuple[CollectiveWait, ...] = ()
    exchange_seconds: float = 0.0  # In a step, on the rank that waits least.
    interference: Interference | None = None

    @classmethod
    def of(cls, run: Run, diagnosis: Diagnosis) -> "ComparedRun":
        table = StepTable.of(run).steady
        if not len(table):
            return cls(diagnosis)
        work = {
            "tokens": run.given.tokens_per_step,
            "samples": run.given.samples_per_step,
            "batches": _batches_per_step(run),
            "steps": 1.0,
        }
        return cls(
            diagnosis,
            {unit: amount for unit, amount in work.items() if amount},
            _facts(run),
            run.environment,
            run.collective_waits,
            float(table.per_step("communication").min()),
            find_interference(run, table),
        )

    @property
    def name(self) -> str:
        return self.diagnosis.run_id

    @property
    def parts(self) -> dict[str, float]:
        """The seconds from one step to the next, divided by what they go on."""
        found, clock = self.diagnosis, self.diagnosis.wall_clock
        seconds, outside = found.step_seconds.mean or 0.0, {"evaluation": 0.0, "pause": 0.0}
        if clock and (steps := found.steps.count):
            outside["evaluation"] = clock.evaluation_seconds / steps
            outside["pause"] = sum(pause.seconds for pause in clock.pauses) / steps
            seconds = wall_seconds_per_step(clock, steps) - sum(outside.values())
        shares = vars(found.exposed_shares)
        return {name: share * seconds for name, share in shares.items()} | outside

    @property
    def wall_seconds(self) -> float:
        return sum(self.parts.values())

    @property
    def startup_seconds(self) -> float | None:
        clock = self.diagnosis.wall_clock
        return (
            clock.startup_seconds if clock and "startup_seconds" not in clock.unmeasured else None
        )

    @property
    def noise(self) -> float:
        """The share by which an identical run may differ. It might have had no lone pause."""
        step, clock = self.diagnosis.step_seconds, self.diagnosis.wall_clock
        paused = self.parts["pause"] if clock and len(clock.pauses) == 1 else 0.0
        return (step.noise or 0.0) / (step.mean or 1.0) + paused / (self.wall_seconds - paused)

    def speed(self, unit: str) -> float:
        return self.work_per_step[unit] / self.wall_seconds


def _batches_per_step(run: Run) -> float:
    """Returns the batches that all ranks fetch in a usual step, or 0 if that is not known."""
    windows = run.windows
    by_rank = (windows["batches"] / windows["steps"]).groupby(windows["rank"]).median().fillna(0)
    return float(by_rank.round().mean() * max(run.world_size, len(by_rank))) * run.has_phases


def _facts(run: Run) -> dict[str, str]:
    setup, first = run.setup, next(iter(run.ranks), None)
    models = {name for node in run.nodes for name in node.counters.labels(GPU_INFO, "model")}
    parameters = run.given.parameters or setup.parameters
    facts = {
        "ranks": f"{run.world_size:,}" if run.world_size else None,
        "nodes": f"{run.given.nodes or len(run.nodes):,}",
        "device": first and first.device,
        "GPU": ", ".join(sorted(models)),
        "threads of a rank": first and first.threads and str(first.threads),
        "loader workers": f"{run.windows['workers'].max():.0f}" if run.has_phases else None,
        "parameters": f"{parameters:,}" if parameters else None,
        "framework": setup.framework,
        "backend": setup.backend,
        "bits in matrix products": setup.product_bits and str(setup.product_bits),
        "compiled": ("yes" if setup.is_compiled else "no") if setup.product_bits else None,
    }
    return {name: text for name, text in facts.items() if isinstance(text, str) and text}
