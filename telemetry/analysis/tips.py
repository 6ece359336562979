"""Gives each piece of advice its predicted gain, and ranks them by it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from telemetry.analysis import thresholds
from telemetry.analysis.findings import Advice
from telemetry.analysis.prediction.model import FittedStep
from telemetry.analysis.prediction.what_if import Models, predict
from telemetry.models.changes import scenario
from telemetry.models.diagnosis import Tip, WallClock
from telemetry.models.run import Run

MAX_TIPS = 4  # Beside any on a stall or a failure.
ASSUMPTIONS = {
    "network=2x": "the exchange gets twice as fast",
    "io=2x": "the wait halves",
    "compute=2x": "compute gets twice as fast",
    "stragglers=none": "no rank is then slower than the rest",
}


@dataclass(frozen=True)
class Gains:
    """What the gain of a piece of advice is predicted from."""

    models: Models  # Of each segment.
    whole: FittedStep | None
    step_seconds: float | None
    evaluation_share: float = 0.0  # Beside the steps, as a share of their time.

    @classmethod
    def of(
        cls, models: Models, whole: FittedStep | None, step: float | None, clock: WallClock | None
    ) -> "Gains":
        in_steps = clock.steps_seconds + clock.checkpoint_seconds if clock else 0.0
        return cls(
            models, whole, step, clock.evaluation_seconds / in_steps if clock and in_steps else 0.0
        )

    def speedup(self, advice: Advice) -> float | None:
        """Returns the factor in samples a second. Evaluation goes on taking as long."""
        if advice.speedup:
            return advice.speedup
        remaining = None
        if advice.change:
            if advice.fix == "half-gradients" and self.whole and self.whole.has_narrow_gradients:
                return 1.0
            factor = predict(self.models, scenario(advice.change), self.step_seconds).speedup
            remaining = factor and 1 / factor
        elif advice.saves is not None:
            remaining = max(1 - advice.saves, thresholds.MIN_REMAINING_STEP)
            if self.whole and not advice.relieves_loader:  # A loader may then set the pace.
                remaining = max(remaining, self.whole.model.background / self.whole.model.seconds)
        if not remaining:
            return None
        return (1 + self.evaluation_share) / (min(remaining, 1.0) + self.evaluation_share)


def foreign_lines(run: Run) -> tuple[str, ...]:
    """Returns words that mark a line as PyTorch's, for a job that is seen to use something else."""
    if run.traces:
        return ()
    is_pytorch = any(rank.threads for rank in run.ranks) and run.setup.framework != "jax"
    if not run.has_phases or not run.ranks:
        files = {frame.file.partition("/")[0] for stack in run.stacks for frame in stack.frames}
        is_pytorch = not files or "torch" in files
    if is_pytorch:
        return ()
    has_loader = run.windows["batches"].any() and any(rank.threads for rank in run.ranks)
    return ("torch", ".detach()", *["DataLoader"] * (not has_loader))


def rank_tips(
    advice: Iterable[Advice], gains: Gains, foreign: Sequence[str] = ()
) -> tuple[Tip, ...]:
    """Returns urgent tips, then the others by gain. Those that gain nothing are left out."""
    urgent, tips = list[Tip](), list[Tip]()
    for each in dict.fromkeys(advice):
        speedup = gains.speedup(each)
        assumes = each.assumes or (None if each.fix else ASSUMPTIONS.get(each.change or ""))
        tip = Tip(
            each.text,
            None if any(word in (each.line or "") for word in foreign) else each.line,
            each.fix,
            speedup,
            assumes if speedup else None,
        )
        (urgent if each.is_urgent else tips).append(tip)
    useful = [
        tip
        for tip in tips
        if (tip.speedup or thresholds.MIN_TIP_SPEEDUP) >= thresholds.MIN_TIP_SPEEDUP
    ]
    # Gains are shown to one decimal, and a definite change goes before a hope that looks as good.
    useful.sort(key=lambda tip: (-round(tip.speedup or 0.0, 1), tip.fix is None))
    return (*urgent, *useful[:MAX_TIPS])
