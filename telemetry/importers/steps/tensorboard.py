"""TensorBoard's event files, or a folder of them. The tag written most often gives the steps."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from telemetry.importers import clock, names
from telemetry.importers.events import Scalar
from telemetry.importers.log import MAX_STEPS
from telemetry.importers.reader import StepReader
from telemetry.importers.steps.columns import role_of

RATE_TAG = "global_step/sec"
POINTS_TO_CHOOSE_TAG = 100_000

Point = tuple[Scalar, int, bool]  # With its file's number, and whether it is that file's last.


class TensorBoard(StepReader):
    name = "TensorBoard"

    def read_files(self, files: Iterable[tuple[str, Iterator[Scalar]]]) -> None:
        """Reads event files, each given as its subfolder's name and its scalars."""
        streams = (_points(number, *file) for number, file in enumerate(files))
        points = heapq.merge(*streams, key=lambda point: point[0].time)
        head = list(islice(points, POINTS_TO_CHOOSE_TAG))
        counts = Counter(scalar.tag for scalar, _, _ in head)
        if not counts:
            self.refusal_reason = "it holds no scalars"
            return
        tag = max(counts, key=lambda tag: (tag == RATE_TAG, *_tag_preference(tag), counts[tag]))
        self.refusal_reason = f'its scalars, such as "{tag}", are not written at two steps or more'
        self.log.clock = clock.ZONED
        self.log.note(f'The steps are those of "{tag}".')
        if tag.startswith("epoch_"):
            self.log.unit = "epoch"  # Keras numbers these by the epoch.
        self._read_steps(tag, chain(head, points))

    def _read_steps(self, main: str, points: Iterable[Point]) -> None:
        """Takes steps from the `main` tag, of one file at a time.

        Files written at the same time as the current one are other ranks or runs, and are skipped.
        """
        log, current_file, data = self.log, None, None
        concurrent_files: set[int] = set()
        for (time, step, tag, value), file, is_last in points:
            if tag == main and current_file is None:
                if file not in concurrent_files:
                    log.start()
                current_file = file
            if tag == main and file != current_file:
                concurrent_files.add(file)
            elif tag == main:
                seconds = 1 / value if tag == RATE_TAG and value > 1e-6 else None
                try:
                    log.step(step, time, seconds, data=data)
                except ValueError:
                    self.damaged += 1
            elif (role := role_of(tag)) and role.name == "data" and value >= 0:
                data = value * (role.unit or 1.0)
            if file == current_file or file not in concurrent_files:
                # Some tags are numbered by the epoch, or by samples.
                is_own_count = (
                    log.current_step
                    and not log.current_step / 2 <= step <= 2 * log.current_step + 1000
                )
                log.value(tag, value, log.current_step if is_own_count else step)
            if is_last and file == current_file:
                current_file = None


def _tag_preference(tag: str) -> tuple[bool, bool, bool]:
    is_other_count = " vs " in tag or "_vs_" in tag  # Megatron repeats tags by samples and tokens.
    return not is_other_count, not names.is_evaluation(tag), not tag.startswith("epoch_")


def _points(number: int, folder: str, scalars: Iterator[Scalar]) -> Iterator[Point]:
    last = None
    for scalar in scalars:
        if not (clock.EARLIEST < scalar.time < clock.LATEST and scalar.step < MAX_STEPS):
            continue
        if names.is_evaluation(folder) and not names.is_evaluation(scalar.tag):
            scalar = scalar._replace(tag=f"{folder}/{scalar.tag}")
        if last:
            yield last, number, False
        last = scalar
    if last:
        yield last, number, True
