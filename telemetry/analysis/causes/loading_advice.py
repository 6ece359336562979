"""Advises on a job that waits for its batches, within the cores that it has."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from telemetry.analysis import thresholds
from telemetry.analysis.evidence.samples import StackTime, seconds_in
from telemetry.analysis.findings import Advice
from telemetry.analysis.hotspots import Hotspot
from telemetry.text.units import counted

FASTER_DISK = Advice(
    "Put the data on a faster disk or in memory, or raise the volume's throughput limit.", "io=2x"
)
CACHE_LOCALLY = Advice(
    "Copy the data to a local disk before the run, or cache it there in the first epoch.", "io=2x"
)
PREPROCESS_ONCE = Advice("Decode and transform once, and store the result.", "io=2x")
FASTER_COPIES = (
    Advice(
        "Copy from pinned memory ahead of time: `pin_memory=True`, and `non_blocking=True` on a "
        "side stream.",
        "io=2x",
    ),
    Advice(
        "Copy fewer bytes: send 8-bit data and convert it on the GPU, or offload less.", "io=2x"
    ),
)
# Work that differs each time, and what the loader does for any batch, cannot be done beforehand.
NOT_REPEATABLE = re.compile(
    r"(?i)rand|augment|jitter|mixup|cutmix|noise|torch/utils/data/_utils/(coll|pin)|multiprocessing/"
)
IN_LOADER = re.compile(r"torch/utils/data/(dataloader|_utils/(worker|fetch))")
TOKENIZING = re.compile(r"(?i)tokeni[sz]|sentencepiece|tiktoken|encode_batch")
TOKENIZE_ONCE = 'dataset = dataset.map(lambda rows: tokenizer(rows["text"]), batched=True)'


@dataclass(frozen=True)
class Loading:
    """The making of one step's batches. Times are seconds of an average step."""

    step_seconds: float
    waited: float
    workers: int
    on_cpu: float  # The share of the loader's own time that needs a core.
    cores: float | None  # For each rank, or None if that is not known.
    other_cpu: float  # What the rest of the step takes of those cores.
    has_loader: bool = True  # Otherwise the batches come from a generator, or from the loop.
    times: Sequence[StackTime] = ()  # Where the wait goes, if that was sampled.
    spot: Hotspot | None = None  # The largest part of `times`.
    hidden_seconds: float = 0.0  # Compute that runs while the batches are made.
    is_lone: bool = False  # The job is one process.

    @property
    def rest(self) -> float:
        least = max(self.hidden_seconds, thresholds.MIN_REMAINING_STEP * self.step_seconds)
        return max(self.step_seconds - self.waited, least)

    @property
    def work(self) -> float:
        """The time that one worker would need for a step's batches."""
        return self.workers * self.step_seconds if self.workers else self.waited

    def step_with(self, workers: int, work: float) -> float:
        """Returns the step with so many workers: the longest of training, loading and the cores."""
        if not workers:
            return self.rest + work
        on_cores = (self.other_cpu + work * self.on_cpu) / self.cores if self.cores else 0.0
        return max(self.rest, work / workers, on_cores)

    def saving(self, workers: int, work: float) -> float:
        return max(1 - self.step_with(workers, work) / self.step_seconds, 0.0)


def more_workers(loading: Loading, aim: str = "Load in the background") -> list[Advice]:
    """Advises the fewest workers that gain about all there is to gain, and more cores if needed."""
    counts = range(loading.workers + 1, max(thresholds.MAX_WORKERS, loading.workers + 1) + 1)
    steps = {count: loading.step_with(count, loading.work) for count in counts}
    best = next(n for n, step in steps.items() if step <= 1.05 * min(steps.values()))
    text = f"{aim}, with {counted(best, 'worker')}."
    if not loading.has_loader:
        text += " For that, move the code that makes a batch out of the loop, into a data set."
    advice = [
        Advice(
            text,
            fix="workers",
            line=f"DataLoader(..., num_workers={best})",
            saves=loading.saving(best, loading.work),
            relieves_loader=True,
        )
    ]
    needed = math.ceil((loading.other_cpu + loading.work * loading.on_cpu) / loading.rest)
    needed = min(needed, math.ceil(2 * (loading.cores or 0)))  # As for other hardware: twice.
    step = replace(loading, cores=needed).step_with(max(needed, best), loading.work)
    if loading.cores and steps[best] > thresholds.WORTH_MORE_CORES * step:
        advice.append(
            Advice(
                f"Give {'the job' if loading.is_lone else 'each rank'} {needed} cores, where it "
                f"has {loading.cores:.3g}, and load with as many workers.",
                saves=1 - step / loading.step_seconds,
                relieves_loader=True,
            )
        )
    return advice


def _mentions(pattern: re.Pattern[str], time: StackTime) -> bool:
    frames = time.stack.frames
    # A forked worker's stack begins with that of the loop which started it.
    starts = [place for place, frame in enumerate(frames) if IN_LOADER.match(frame.file)]
    frames = frames[max(starts, default=0) :]
    places = (f"{frame.file * frame.is_library}:{frame.function}" for frame in frames)
    return any(map(pattern.search, (*places, *frames[-1].calls)))


def precompute(loading: Loading) -> Advice:
    """Advises doing once what is the same in every epoch."""
    repeatable = [each for each in loading.times if not _mentions(NOT_REPEATABLE, each)]
    if loading.spot is None or seconds_in(repeatable) < seconds_in(loading.times) / 2:
        return PREPROCESS_ONCE
    share = seconds_in(repeatable) / seconds_in(loading.times)
    saves = loading.saving(loading.workers, loading.work * (1 - share))
    tokenizing = seconds_in(each for each in repeatable if _mentions(TOKENIZING, each))
    if tokenizing > seconds_in(repeatable) / 2:
        text = f"Tokenize once, before training, and not for each batch in {loading.spot.name}."
        is_hugging_face = any(_mentions(re.compile("transformers/"), each) for each in repeatable)
        line = TOKENIZE_ONCE if is_hugging_face else None
    else:
        text, line = f"Do the work of {loading.spot.name} once, before training, and keep it.", None
    function = "" if loading.spot.is_in_loop else loading.spot.frame.name.rpartition(".")[2]
    if function == "__getitem__":
        line = line or "dataset = [dataset[index] for index in range(len(dataset))]"
    elif function and loading.spot.frame.is_generator:
        line = line or f"batches = list({function}(...))  # Of one epoch."
    line = (
        line
        or f"ready = [{function if function.isidentifier() else 'prepare'}(item) for item in items]"
    )
    return Advice(text, fix="precompute", line=line, saves=saves, relieves_loader=True)


def copy_locally(loading: Loading, source: str) -> Advice:
    """Advises a local copy, which leaves only the loader's own work."""
    return Advice(
        f"Copy the data from {source} to a local disk before the run.",
        fix="local-copy",
        saves=loading.saving(loading.workers, loading.work * loading.on_cpu),
        relieves_loader=True,
    )
