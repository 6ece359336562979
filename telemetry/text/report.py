"""A diagnosis as text: one screen, with the answer first."""

import shutil
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple

from telemetry.models.changes import OUTSIDE_STEPS
from telemetry.models.diagnosis import (
    SHARE_NAMES,
    WALL_CLOCK_NAMES,
    Cause,
    Diagnosis,
    FunctionTime,
    NodeSummary,
    Prediction,
    Shares,
    Tip,
    Verdict,
    WallClock,
)
from telemetry.models.failure import NAN_LOSS, Failure
from telemetry.models.given import Given
from telemetry.text import trace_details
from telemetry.text.units import counted, duration, figure, place_of

BAR_CELLS = 20
SHOWN_FUNCTIONS = 3
INPUT_CAUSES = (Cause.PREPROCESSING, Cause.WORKER_RESTARTS)
NEGLIGIBLE_SHARE = 0.005  # A smaller share rounds to 0%.
EIGHTHS = " ▏▎▍▌▋▊▉"
CHANGE_HINTS = {
    "gradients=0.5x": "(16-bit)",
    "accumulate=4": "(batches a step)",
    "workers=4": "(of the loader)",
}
CHANGES = {
    "network=2x": "A network twice as fast",
    "gradients=0.5x": "16-bit gradients",
    "io=2x": "Storage and loading twice as fast",
    "compute=2x": "Compute twice as fast",
    "stragglers=none": "No rank slower than the rest",
    "accumulate=4": "Accumulating 4 batches a step",
    "workers=4": "A loader with 4 workers",
    "evaluation=0.25x": "A quarter of the evaluation",
    "evaluation=0.5x": "Half of the evaluation",
    "startup=0.25x": "Start-up in a quarter of the time",
    "startup=0.5x": "Start-up in half the time",
    "pauses=none": "No pauses or restarts",
}
NAMES = {
    Verdict.COMPUTE: "compute-bound",
    Verdict.NETWORK: "network-bound",
    Verdict.IO: "I/O-bound",
    Verdict.INCONCLUSIVE: "inconclusive",
}


def text_width() -> int:
    return min(max(shutil.get_terminal_size((100, 24)).columns, 60), 100)


def printable(text: str) -> str:
    """Replaces control characters, so that a name in someone's file cannot control the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def when(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_time))


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(map(printable, lines))


def verdict_name(verdict: Verdict, cause: Cause | None) -> str:
    """Names a verdict. Slow preprocessing is `io`, but "I/O" would send people to their disks."""
    return "input-bound" if cause in INPUT_CAUSES else NAMES[verdict]


def describe_failure(failure: Failure, has_ranks: bool = True) -> str:
    """Returns what follows "Failed" or "Stopped", such as "on rank 1 after step 20 (SIGKILL)"."""
    rank = f"on rank {failure.rank} " * (
        failure.rank is not None and not failure.is_stop and has_ranks
    )
    step = f"after step {failure.step:,}" if failure.step else "before any step was seen"
    step = "at the end of this span" if failure.step is None else step
    status = f"status {failure.status}" if failure.status else None
    how = ", ".join(filter(None, (failure.error, status, failure.signal)))
    return f"{rank}{step}{f' ({how})' * bool(how)}"


def describe_nan_loss(diagnosis: Diagnosis) -> str:
    """Returns a title such as "The loss turned NaN at step 120". Empty if it did not."""
    return next((each.text.rstrip(".") for each in diagnosis.findings if each.kind == NAN_LOSS), "")


def describe_ending(diagnosis: Diagnosis) -> str:
    """Says that the loss has turned NaN, or the job has stalled or failed. Empty if none holds."""
    parts = []
    if nan_loss := describe_nan_loss(diagnosis):
        parts.append(nan_loss.replace("The loss turned", "LOSS TURNED"))
    if diagnosis.stall:
        parts.append(f"STALLED for {duration(diagnosis.stall.seconds)}")
    if failure := diagnosis.failure:
        how = describe_failure(failure, diagnosis.ranks != 1 or bool(failure.rank))
        parts.append(f"{'STOPPED' if failure.is_stop else 'FAILED'} {how}")
    return ", then ".join(parts)


def headline(diagnosis: Diagnosis) -> str:
    if ending := describe_ending(diagnosis):
        is_judged = diagnosis.verdict is not Verdict.INCONCLUSIVE
        return f"{ending}; {_when(diagnosis)} {_verdict(diagnosis)}" if is_judged else ending
    return _verdict(diagnosis)


def _when(diagnosis: Diagnosis) -> str:
    """Returns the words that join a verdict to what is told ahead of it."""
    return "before that" if diagnosis.stall or diagnosis.failure else "in the steps"


def _verdict(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict is Verdict.INCONCLUSIVE:
        return NAMES[diagnosis.verdict].upper()
    cause = f" ({diagnosis.cause})" if diagnosis.cause else ""
    name = verdict_name(diagnosis.verdict, diagnosis.cause).upper()
    return f"{name}{cause}, {diagnosis.confidence} confidence"


def describe_largest_loss(diagnosis: Diagnosis) -> str:
    """Says what outside the steps costs more than any wait in them. Empty if nothing does."""
    if (clock := diagnosis.wall_clock) is None or not clock.largest_loss:
        return ""
    seconds, name = (
        getattr(clock, f"{clock.largest_loss}_seconds"),
        WALL_CLOCK_NAMES[clock.largest_loss],
    )
    verb = "take" if name.endswith("s") else "takes"
    return (
        f"{name.upper()} {verb} {seconds / clock.seconds:.0%} of the run: {duration(seconds)} of "
        f"{duration(clock.seconds)}"
    )


def other_evidence(diagnosis: Diagnosis) -> list[str]:
    """Returns the evidence without what the findings say already."""
    sentences = list(diagnosis.evidence)
    for finding in diagnosis.findings:
        sentences = [sentence.replace(finding.text, "").strip() for sentence in sentences]
    return list(filter(None, sentences))


def render(diagnosis: Diagnosis, width: int = 100, given: Given | None = None) -> str:
    return joined(
        [title(diagnosis, given=given)],
        answer(diagnosis),
        wrapped((each.text for each in diagnosis.findings if each.kind != NAN_LOSS), width),
        functions(diagnosis, width),
        wrapped(other_evidence(diagnosis), width),
        trace_details.render(diagnosis.trace, width),
        tips(diagnosis.tips, width),
        what_if(diagnosis.what_if),
        section("Missing", diagnosis.missing, width),
        wrapped(footnotes(diagnosis), width),
    )


def joined(*blocks: Iterable[str]) -> str:
    """Joins blocks of lines with a blank line between them, and leaves out empty blocks."""
    return "\n\n".join(filter(None, ("\n".join(map(printable, block)) for block in blocks)))


def is_measured(node: NodeSummary) -> bool:
    return any(value is not None for value in astuple(node)[1:])


def sizes(diagnosis: Diagnosis, given: Given | None = None) -> list[str]:
    """Returns the job's size as phrases, such as ["2 nodes", "4 GPUs", "16 steps"].

    A log is written by one rank on one node, so those counts are left out unless they were given.
    """
    given, nodes = given or Given(), diagnosis.nodes
    is_seen = len(nodes) > 1 or any(map(is_measured, nodes))
    gpus, ranks = sum(node.gpus or 0 for node in nodes), diagnosis.ranks
    is_logged = ranks == 1 and (len(nodes) > 1 or not is_seen or bool(given.gpus))
    counts = (
        (len(nodes) * is_seen, given.nodes, "node"),
        (gpus, given.gpus, "GPU") if gpus or is_logged else (ranks, None, "rank"),
        (diagnosis.steps.count or 0, None, "step"),
    )
    return [
        f"{counted(stated, noun)} (given)" if stated and stated > seen else counted(seen, noun)
        for seen, stated, noun in counts
        if seen or stated
    ]


def title(diagnosis: Diagnosis, *first: str, given: Given | None = None) -> str:
    parts = ", ".join([*first, *sizes(diagnosis, given)])
    if not diagnosis.seconds:
        return f"{diagnosis.run_id}   {parts}".rstrip()
    joint = " in " if diagnosis.steps.count else ", " * bool(parts)
    return f"{diagnosis.run_id}   {parts}{joint}{duration(diagnosis.seconds)}"


def is_shown(shares: Shares, key: str) -> bool:
    """Returns whether to show a share. Where no compute was seen, 0% would only mean unknown."""
    return getattr(shares, key) >= NEGLIGIBLE_SHARE or (key != "unexplained" and shares.compute > 0)


def has_no_network(diagnosis: Diagnosis) -> bool:
    """Whether the job is one process that is seen to exchange nothing."""
    is_lone = diagnosis.ranks == 1 == len(diagnosis.nodes) and diagnosis.network.link is None
    return is_lone and diagnosis.shares.network < NEGLIGIBLE_SHARE


def shown_shares(diagnosis: Diagnosis) -> dict[str, str]:
    """Returns the names of the shares to show, by their keys. One process has no network's."""
    names = SHARE_NAMES | ({"io": "input"} if diagnosis.cause in INPUT_CAUSES else {})
    if has_no_network(diagnosis):
        del names["network"]
    return {key: name for key, name in names.items() if is_shown(diagnosis.shares, key)}


def answer(diagnosis: Diagnosis) -> Iterator[str]:
    step, shares = diagnosis.step_seconds.mean, diagnosis.shares
    timed = f"step {duration(step or 0)}{' (inferred)' * diagnosis.steps_inferred}"
    line = headline(diagnosis)
    is_nan = bool(describe_nan_loss(diagnosis))
    if (diagnosis.failure or is_nan) and diagnosis.verdict is not Verdict.INCONCLUSIVE:
        yield describe_ending(diagnosis)  # With the verdict, it is too long for one line.
        line = f"{_when(diagnosis).capitalize()} {_verdict(diagnosis)}"
    elif not is_nan and (loss := describe_largest_loss(diagnosis)):
        yield loss
        line = f"In the steps {line}"
    yield f"{line:<48}  {timed}" if step else line
    if not step or shares.unexplained > 1 - NEGLIGIBLE_SHARE:
        return
    rows = {name: getattr(shares, key) for key, name in shown_shares(diagnosis).items()}
    for name, share in sorted(rows.items(), key=lambda row: -row[1]):
        cells, eighths = divmod(round(share * BAR_CELLS * 8), 8)
        bar = ("█" * cells + EIGHTHS[eighths]).ljust(BAR_CELLS + 1)
        seconds = f"  {duration(share * step)}" if share >= NEGLIGIBLE_SHARE else ""
        yield f"  {name:<{max(map(len, rows))}}  {bar}{share:>4.0%}{seconds}"


def describe_function(function: FunctionTime, has_ranks: bool) -> str:
    """Returns what follows a function's name and place: what it calls, and its state."""
    whose = {"helper": "in a helper thread", "loader": "in a loader worker"}.get(function.thread)
    state = f"waiting for {function.waits_for}" if function.waits_for else function.state
    rank = f"rank {function.rank}" if has_ranks and function.rank is not None else None
    return ", ".join(filter(None, (function.callee, state, whose, rank)))


def functions(diagnosis: Diagnosis, width: int) -> Iterator[str]:
    shown = diagnosis.functions[:SHOWN_FUNCTIONS]
    if shown:
        yield "Where the time goes"
    for each in shown:
        seconds = f"{duration(each.seconds_per_step):>8}  " if each.seconds_per_step else ""
        place = place_of(each.file, each.line)
        text = f"{place}: " if each.function == "<module>" else f"{each.function} ({place}): "
        text += describe_function(each, diagnosis.ranks > 1)
        yield from wrapped([text.removesuffix(": ")], width, f"  {each.share:>4.0%} {seconds}")


def describe_tip(tip: Tip) -> str:
    return f"{tip.text} The gain assumes that {tip.assumes}." if tip.assumes else tip.text


def tips(ranked: Sequence[Tip], width: int) -> Iterator[str]:
    if ranked:
        yield "What to do"
    gains = [f"{tip.speedup:,.1f}×" if tip.speedup else "-" for tip in ranked]
    for tip, gain in zip(ranked, gains, strict=True):
        bullet = f"  {gain:>{max(map(len, gains))}} " + " " * any(tip.speedup for tip in ranked)
        yield from wrapped([describe_tip(tip)], width, bullet)
        for line in (tip.line or "").splitlines():
            yield f"{' ' * len(bullet)}  {line}"


def what_if(predictions: Sequence[Prediction]) -> Iterator[str]:
    if predictions:
        yield "What if"
        names = [
            f"  {each.change}  {CHANGE_HINTS.get(each.change, '')}".rstrip() for each in predictions
        ]
        for name, each in zip(names, predictions, strict=True):
            yield f"{name:<{max(map(len, names))}}   {outcome(each)}"


def outcome(prediction: Prediction) -> str:
    if not (prediction.step_seconds and prediction.low and prediction.high and prediction.speedup):
        return prediction.note or ""
    low, high = duration(prediction.low), duration(prediction.high)
    seconds = f"{duration(prediction.step_seconds)} ({low} to {high})"
    speedup = prediction.speedup
    if any(f"{kind}=" in prediction.change for kind in OUTSIDE_STEPS):
        return f"{speedup:,.1f}× the steps an hour"
    if "accumulate=" in prediction.change or "nodes=" in prediction.change:
        return f"{seconds}, {speedup:,.1f}× the samples a second"
    if abs(speedup - 1) < 0.05:
        return f"{seconds}, almost no {'gain' if speedup > 0.999 else 'loss'}"
    return f"{seconds}, {max(speedup, 1 / speedup):,.1f}× {'faster' if speedup > 1 else 'slower'}"


def describe_goodput(clock: WallClock) -> str:
    at_most = "at most " * ("goodput" in clock.unmeasured)
    return f"{at_most}{clock.goodput:.0%} of {duration(clock.seconds)}"


def footnotes(diagnosis: Diagnosis) -> Iterator[str]:
    if clock := diagnosis.wall_clock:
        parts = [
            f"{name} {duration(seconds)}"
            for key, name in WALL_CLOCK_NAMES.items()
            if (seconds := getattr(clock, f"{key}_seconds")) >= NEGLIGIBLE_SHARE * clock.seconds
        ]
        if len(parts) > 1:
            yield f"Goodput {describe_goodput(clock)}: {', '.join(parts)}."
    speed = diagnosis.throughput
    rates = {"samples": speed.samples_per_second, "tokens": speed.tokens_per_second}
    said = [f"{figure(rate)} {unit} a second" for unit, rate in rates.items() if rate]
    if share := speed.model_flops_utilization:
        said.append(f"an estimated model FLOPs utilization of {share:.{int(share < 0.1)}%}")
    if said:
        yield f"While training: {', '.join(said)}."
    yield from attempts(diagnosis)


def attempts(diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.attempts > 1:
        which = f"attempt {diagnosis.attempt} of {diagnosis.attempts}"
        yield f"This is {which}; see others with --attempt N."


def section(heading: str, items: Sequence[str], width: int) -> Iterator[str]:
    if items:
        yield heading
        yield from wrapped(items, width, "  - ")


def wrapped(sentences: Iterable[str], width: int, bullet: str = "") -> Iterator[str]:
    for sentence in sentences:
        yield from textwrap.wrap(
            sentence,
            width,
            initial_indent=bullet,
            subsequent_indent=" " * len(bullet),
            break_on_hyphens=False,
            break_long_words=False,
        )
