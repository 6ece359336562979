"""tqdm's bars. Each kind of bar is a log, and the one that took the most time gives the steps.

Epoch 3:  21%|██        | 100/471 [00:36<02:13,  2.79it/s, loss=0.688]
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from telemetry.importers import names
from telemetry.importers.cells import duration
from telemetry.importers.context import Context
from telemetry.importers.log import StepLog
from telemetry.importers.reader import GENERIC, NUMBER, Match, StepReader, on, prefix
from telemetry.importers.regular_rows import RegularRows, add_in_stretches, window_ends

MAX_BARS = 50
UNITS = r"it|iters?|iterations?|steps?|batch|batches|updates?|epochs?"
COUNT = re.compile(r"(?: *(\d+)%\|[^|]*\| *| |^)(\d+)(?:/(\d+)| ?[a-z]+)$")
CLOCK = r" \[(?:(\d+):)?(\d\d):(\d\d)"
FRAME = re.compile(
    rf"{CLOCK}(?:<(?:\?|(?:\d+ days?, )?[\d:]+))?"
    rf"(?:, +(\?|[\d.]+)(?: ?({UNITS})/s|s/({UNITS}))|(?=, [A-Za-z]))([^\]\n]{{0,1000}})\]"
)
SAMPLED_FRAME = re.compile(rf"\| *(\d+)/\d+{CLOCK}<[^,\n]*, +([\d.]+)(s/)?")
TICK = 1.0
EPOCH = re.compile(r"epoch\W{0,3}(\d+)|^ *(\d+)/\d+ +[\d.]+G ", re.I)  # Or Ultralytics' column.
METRIC = re.compile(rf"([A-Za-z][\w/@]{{0,80}}) ?[=:] ?({NUMBER})")
NO_TRAINING = re.compile(
    r"\b(\w*load\w*|map\w*|filter\w*|fetch\w*|token\w*|generat\w+|sampling|predict\w*|infer\w*"
    r"|sanity|sav\w+|writ\w+|extract\w*|\w*process\w*|resolv\w+|convert\w*|scan\w*|cach\w+"
    r"|encod\w+|pars\w+|read\w*|build\w*|packing|upload\w*|install\w*|captur\w+)\b"
)


@lru_cache(maxsize=1024)
def _classify(description: str) -> tuple[str, bool]:
    """Returns the first word of a bar's description, and whether the bar may be training.

    The first word identifies the bar, as figures in the rest of the description change.
    """
    plain = names.words(re.split(r"\]:|>:", description)[-1])
    is_other = names.is_evaluation(re.sub(r"\w+ (loss|acc\w*)", "", plain.replace("train ", "")))
    is_other |= plain.startswith(("val", "eval", "test", "class images")) or bool(
        NO_TRAINING.search(plain)
    )
    word = next((word for word in plain.split() if word.isalpha()), "")
    return ("other " + word, False) if is_other else (word, True)


def _epoch(description: str) -> int | None:
    found = EPOCH.search(description) if description else None
    return int(found[1] or found[2]) if found else None


class BarFrame(NamedTuple):
    description: str
    done: int
    elapsed: float
    seconds: float  # A step's, by its rate. It is 0 if it prints none.
    is_timed: bool
    postfix: str


@dataclass
class Bar:
    """One kind of bar, which is drawn anew in each epoch."""

    log: StepLog | None
    total: int
    done: int = -1
    elapsed: float = 0.0
    seconds: float = 0.0
    epoch: int | None = None
    earlier_steps: int = 0
    earlier_seconds: float = 0.0
    began: int = 0  # These two count frames of all bars.
    moved: int = 0
    is_whole_run: bool = False  # Then a new bar is a restart.


class Tqdm(StepReader):
    name = "tqdm"
    signature = "it/s"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.bars: dict[tuple[str, int], Bar] = {}
        self.newest: Bar | None = None
        self.timed_evaluation = 0.0  # Where the job says, which is better than its bar.
        self._frames = 0
        self._columns: list[str] = []  # The names of the figures in Ultralytics' description.

    def read(self, block: str) -> None:
        """Parses a block. Of a long stretch of one bar's frames, it parses only a sample."""
        bar, self.unclaimed = self.newest, None
        if not (bar and bar.log and bar.log.rows_per_window(TICK)):
            super().read(block)
            return
        lines, marker = block[:-1].split("\n"), f"/{bar.total} ["
        others = [place for place, line in enumerate(lines) if marker not in line]
        self.unclaimed = "".join(f"{lines[place]}\n" for place in others)
        waiting: list[str] = []

        def read_waiting() -> None:
            if waiting:
                StepReader.read(self, "\n".join(waiting) + "\n")
                waiting.clear()

        def add_many(first: int, last: int) -> bool:
            read_waiting()
            return self._add_frames(bar, lines[first:last])

        for start, end in pairwise([-1, *others, len(lines)]):
            waiting.extend(lines[max(start, 0) : min(start + 2, end)])
            add_in_stretches(start + 2, end, add_many, lambda place: waiting.append(lines[place]))
        read_waiting()

    def _add_frames(self, bar: Bar, lines: list[str]) -> bool:
        """Adds consecutive frames of a bar in bulk. Returns False if they are not regular."""
        log = bar.log
        if not (log and self.newest is bar and not self.timed_evaluation):
            return False
        if not (each := log.rows_per_window(TICK)):
            return False
        picked = window_ends(lines, each)
        frames = SAMPLED_FRAME.findall("\n".join(picked))
        last = FRAME.search(picked[-1])
        if len(frames) != len(picked) or not last or _epoch(prefix(last)) != bar.epoch:
            return False
        counts, hours, minutes, seconds, rates, slow = zip(*frames, strict=True)
        done, clocks = list(map(int, counts)), zip(hours, minutes, seconds, strict=True)
        elapsed = [int(h or 0) * 3600 + int(m) * 60 + int(s) for h, m, s in clocks]
        try:
            paces = [float(r) if s else 1 / float(r) for r, s in zip(rates, slow, strict=True)]
        except (ValueError, ArithmeticError):
            return False
        rows = RegularRows(
            min(len(lines), done[-1] - bar.done),
            1,
            [bar.earlier_steps + count for count in done],
            seconds=paces,
            elapsed=[bar.earlier_seconds + each for each in elapsed],
        )
        if not log.extend(rows):
            return False
        self._frames += len(lines)
        bar.done, bar.elapsed, bar.seconds, bar.moved = (
            done[-1],
            elapsed[-1],
            paces[-1],
            self._frames,
        )
        if METRIC.search(picked[-1]):
            for step, line in zip(rows.steps, picked, strict=True):
                for name, value in METRIC.findall(line):
                    log.value(name, float(value), step)
        return True

    @on(FRAME.pattern)
    def _frame(self, found: Match) -> None:
        before = prefix(found)
        if (found[4] or "<" in found[0]) and (counted := COUNT.search(before)):
            elapsed = int(found[1] or 0) * 3600 + int(found[2]) * 60 + int(found[3])
            rate = float(found[4]) if found[4] and found[4] != "?" else 0.0
            seconds = rate and (rate if found[6] else 1 / rate)
            percent, done, total = counted[1], int(counted[2]), int(counted[3] or 0)
            if percent and total and abs(100 * done / total - int(percent)) > 1.5:
                raise ValueError(before)
            description, unit = before[: counted.start()], found[5] or found[6] or "it"
            if bar := self._bar(description, total, unit):
                is_timed = bool(rate or (done and not found[4] and "?" not in found[0]))
                frame = BarFrame(description, done, elapsed, seconds, is_timed, found[7])
                self._move(bar, frame, found)

    @on(
        r"% [━─╸#-]+ (\d+)/(\d+)(?: ([\d.]+)(it/s|s/it))? ((?:\d+:){0,2}[\d.]+)s?(?=<|\s)",
        "% ",
    )
    def _ultralytics_frame(self, found: Match) -> None:
        description, rate = prefix(found).rpartition(":")[0], float(found[3] or 0)
        if bar := self._bar(description, int(found[2]), "it"):
            seconds = rate and (rate if found[4] == "s/it" else 1 / rate)
            frame = BarFrame(
                description, int(found[1]), duration(found[5]), seconds, bool(rate), ""
            )
            self._move(bar, frame, found)

    @on(r"Epoch +GPU_mem +([\w ]{1,200})")
    def _names_columns(self, found: Match) -> None:
        self._columns = found[1].split()

    def _move(self, bar: Bar, frame: BarFrame, found: Match) -> None:
        description, done, elapsed = frame.description, frame.done, frame.elapsed
        total, epoch = bar.total, _epoch(description)
        self._frames += 1
        if epoch is not None and bar.epoch == epoch + 1 and done > bar.done:
            return  # Another rank is still in the epoch before.
        is_new_bar = bar.done < 0 or (
            2 * done < bar.done and (bar.done > 3 or bar.done == total or epoch != bar.epoch)
        )
        is_new_bar = is_new_bar or (epoch != bar.epoch and done < bar.done)
        # A copy of a screen or of a notebook holds only the last frame of each epoch.
        if done == total == bar.done and bar.began == bar.moved and not bar.is_whole_run:
            is_new_bar = epoch is None or epoch != bar.epoch
        if not is_new_bar and done <= bar.done:
            bar.epoch = epoch
            self._values(bar, description, frame.postfix, done == bar.done == total)
            return
        self._record_evaluation(bar, is_inside=not is_new_bar)
        if is_new_bar:
            self._restart_bar(bar, epoch, found)
        bar.done, bar.elapsed, bar.epoch, bar.moved = done, elapsed, epoch, self._frames
        self.newest = bar
        if not (log := bar.log):
            return
        step, elapsed = bar.earlier_steps + done, bar.earlier_seconds + elapsed
        if not frame.is_timed:
            log.begin(step, elapsed=elapsed)
            return
        bar.seconds = frame.seconds or frame.elapsed / done
        times = {"since_last": frame.elapsed, "elapsed": elapsed, "tick": TICK}
        if log.step(step, None, frame.seconds or None, steps=done or None, **times):
            self._values(bar, description, frame.postfix, True)

    def _bar(self, description: str, total: int, unit: str) -> Bar | None:
        word, may_train = _classify(description)
        if (word, total) not in self.bars:
            if len(self.bars) >= MAX_BARS:
                self._drop_least_useful_bar()
            log = self.new_log() if may_train else None
            self.bars[word, total] = Bar(log, total)
            if log:
                log.priority, log.format = GENERIC, Tqdm.name
                log.weight = 4.0 if "train" in description.lower() else 1.0
                if unit.startswith("epoch") or re.fullmatch(r"\W*epochs?\W*", description, re.I):
                    log.unit = "epoch"
                called = f' "{word}"' if word else ""
                log.note(f"The steps are those of the bar{called} that counts to {total or '?'}.")
        return self.bars[word, total]

    def _drop_least_useful_bar(self) -> None:
        def worth(key: tuple[str, int]) -> float:
            log = self.bars[key].log
            return log.seconds * log.weight if log else -1.0

        if log := self.bars.pop(min(self.bars, key=worth)).log:
            self.logs.remove(log)

    def _record_evaluation(self, bar: Bar, is_inside: bool) -> None:
        """Counts the time of bars that began since this one last moved as evaluation."""
        if bar.log and (self.newest is not bar or self.timed_evaluation):
            others = (each for each in self.bars.values() if each.began > bar.moved)
            seconds: float = sum(each.elapsed for each in others if each is not bar)
            if bar.is_whole_run:
                seconds, self.timed_evaluation = self.timed_evaluation or seconds, 0.0
            bar.log.pause("evaluation", seconds, is_inside)

    def _restart_bar(self, bar: Bar, epoch: int | None, found: Match) -> None:
        """Handles a bar that starts from zero again, as either a new epoch or a new attempt."""
        if log := bar.log:
            if epoch is not None and bar.epoch is not None:
                goes_on = epoch >= bar.epoch + (2 * bar.done < bar.total)
            else:
                goes_on = 2 * bar.done >= bar.total and not bar.is_whole_run
            if bar.done >= 0 and goes_on:
                bar.earlier_steps += bar.total or bar.done
                # The last frames of an epoch may not have been drawn.
                bar.earlier_seconds += bar.elapsed + max(bar.total - bar.done, 0) * bar.seconds
                log.facts.pop("planned_steps", None)
            else:
                log.start()
                bar.earlier_steps, bar.earlier_seconds = 0, 0.0
                self.anchor(found.string, found.start(), log)
                if bar.total and epoch is None and log.unit == "step":
                    log.facts["planned_steps"] = bar.total
        bar.done, bar.elapsed, bar.began = 0, 0, self._frames

    def _values(self, bar: Bar, description: str, postfix: str, is_wanted: bool) -> None:
        if is_wanted and bar.log and (postfix or len(description) > 12):
            values = METRIC.findall(f"{description} {postfix}")
            if len(cells := description.split()[2:]) == len(self._columns):
                values += zip(self._columns, (cell.rstrip(":") for cell in cells), strict=True)
            for name, value in values:
                bar.log.value(name, float(value))
                if "loss" in name.lower():
                    bar.log.weight = max(bar.log.weight, 4.0)
