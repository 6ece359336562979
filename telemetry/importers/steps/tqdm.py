"""tqdm's bars. Each kind of bar is a log, and the one that took the most time gives the steps.

Epoch 3:  21%|██        | 100/471 [00:36<02:13,  2.79it/s, loss=0.688]
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from telemetry.importers import names
from telemetry.importers.context import Context
from telemetry.importers.log import StepLog
from telemetry.importers.reader import GENERIC, NUMBER, Match, StepReader, on, prefix

MAX_BARS = 50
UNITS = r"it|iters?|iterations?|steps?|batch|batches|updates?|epochs?"
COUNT = re.compile(r"(?: *\d+%\|[^|]*\| *| |^)(\d+)(?:/(\d+)| ?[a-z]+)$")
EPOCH = re.compile(r"epoch\W{0,3}(\d+)", re.I)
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
    is_other |= plain.startswith(("val", "eval", "test")) or bool(NO_TRAINING.search(plain))
    word = next((word for word in plain.split() if word.isalpha()), "")
    return ("other " + word, False) if is_other else (word, True)


@dataclass
class Bar:
    """One kind of bar, which is drawn anew in each epoch."""

    log: StepLog | None
    total: int
    done: int = -1
    elapsed: int = 0
    seconds: float = 0.0
    epoch: int | None = None
    earlier_steps: int = 0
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

    @on(
        r" \[(?:(\d+):)?(\d\d):(\d\d)(?:<[\w:?, ]{1,24}?)?, +"
        rf"(?:\?|([\d.]+))(?: ?({UNITS})/s|s/({UNITS}))([^\]\n]{{0,1000}})\]"
    )
    def _frame(self, found: Match) -> None:
        before = prefix(found)
        if not (counted := COUNT.search(before)):
            return
        description = before[: counted.start()]
        done, total = int(counted[1]), int(counted[2] or 0)
        if not (bar := self._bar(description, total, found[5] or found[6])):
            return
        elapsed = int(found[1] or 0) * 3600 + int(found[2]) * 60 + int(found[3])
        rate = float(found[4] or 0)
        epoch = int(named[1]) if description and (named := EPOCH.search(description)) else None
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
            self._values(bar, description, found[7], done == bar.done == total)
            return
        self._record_evaluation(bar, is_inside=not is_new_bar)
        if is_new_bar:
            self._restart_bar(bar, epoch, found)
        since_last, steps = elapsed - bar.elapsed, done - bar.done
        bar.done, bar.elapsed, bar.epoch, bar.moved = done, elapsed, epoch, self._frames
        self.newest = bar
        if not (log := bar.log):
            return
        step = bar.earlier_steps + done
        if not rate:
            log.begin(step)
            return
        # The last epoch's end.
        unseen = max(step - steps - (log.current_step or step), 0) * bar.seconds
        bar.seconds = rate if found[6] else 1 / rate
        if log.step(step, None, bar.seconds, since_last + unseen, 1.0, steps=steps or None):
            self._values(bar, description, found[7], True)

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
                log.facts.pop("planned_steps", None)
            else:
                log.start()
                bar.earlier_steps = 0
                self.anchor(found.string, found.start(), log)
                if bar.total and epoch is None and log.unit == "step":
                    log.facts["planned_steps"] = bar.total
        bar.done, bar.elapsed, bar.began = 0, 0, self._frames

    def _values(self, bar: Bar, description: str, postfix: str, is_wanted: bool) -> None:
        if is_wanted and bar.log and (postfix or len(description) > 12):
            for name, value in METRIC.findall(f"{description} {postfix}"):
                bar.log.value(name, float(value))
                if "loss" in name.lower():
                    bar.log.weight = max(bar.log.weight, 4.0)
