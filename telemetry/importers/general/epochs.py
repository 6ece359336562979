"""Turns counts and times that start again in each epoch into ones that run on."""

from telemetry.importers.general.reading import Reading

MAX_EPOCHS_KEPT = 50


class StepsAcrossEpochs:
    """Numbers steps through the whole run, whether or not the log's own count starts again."""

    def __init__(self, reading: Reading) -> None:
        self.is_approximate = False  # An epoch has ended, and its length was not printed.
        self._starts_again, self._interval = reading.starts_again, reading.interval
        self._earlier: dict[int, int] = {}  # By epoch, the steps before it.
        self._last: tuple[int, int] | None = None  # An epoch and a count.
        self._total = 0
        self._first_epoch = reading.first_epoch
        self._unnamed_epoch, self._is_announced = 0, False

    def announce_epoch(self) -> None:
        """Notes that another kind of line has named the next epoch."""
        self._is_announced = True

    def epoch_of(self, count: int, total: int | None) -> int:
        """Numbers the epochs of rows that do not.

        One begins when the count starts again, after it reached its total or an epoch was named.
        """
        interval, last = self._interval, self._last[1] if self._last else 0
        if self._is_announced or (total and total - interval <= last <= total):
            self._unnamed_epoch += count <= interval < last
        self._is_announced &= count == last and self._last is not None
        return self._unnamed_epoch

    def is_second_pass(self, epoch: int, total: int) -> bool:
        """Returns whether a row counts to a smaller total in an epoch that has just ended."""
        if not self._last or epoch != self._last[0]:
            return False
        return total < self._total <= self._last[1] + self._interval

    def step(self, epoch: int, count: int, total: int | None) -> int:
        last, self._last, self._total = self._last, (epoch, count), total or 0
        if last and epoch == last[0]:
            self._first_epoch = min(self._first_epoch, epoch)
        if last and not self._starts_again and epoch == last[0] + 1 and count <= last[1]:
            # The rows so far were numbered as a first epoch's, though the job may have resumed.
            self._starts_again, self._first_epoch = True, last[0]
        if not self._starts_again:
            return count
        if total:
            return max(epoch - self._first_epoch, 0) * total + count
        if epoch not in self._earlier:
            if len(self._earlier) > MAX_EPOCHS_KEPT:
                del self._earlier[min(self._earlier)]
            is_later = last is not None and epoch > last[0]
            before = self._earlier.get(last[0], 0) + last[1] if last and is_later else 0
            self._earlier[epoch] = before + self._interval * (is_later and count == 0)
            self.is_approximate |= is_later and self._interval > 1
        return self._earlier[epoch] + count


class EpochSum:
    """Adds up a time that is counted from the start of the run, or of each epoch."""

    def __init__(self, starts_again: bool) -> None:
        self.before_epoch = 0.0  # The seconds before the newest row's epoch.
        self._starts_again = starts_again
        self._newest_epoch: int | None = None
        # By epoch: the seconds before it, and its newest row's step, count and seconds.
        self._epochs: dict[int, tuple[float, int, int, float]] = {}

    def total(self, epoch: int, step: int, count: int, seconds: float) -> float:
        """Returns the time up to a step, given the `seconds` of the epoch's first `count` steps."""
        if epoch in self._epochs:
            self.before_epoch = self._epochs[epoch][0]
        else:
            self.before_epoch = self._before(epoch, step - count, seconds)
        if epoch == self._newest_epoch and (len(self._epochs) > 2 or epoch + 1 in self._epochs):
            # Later epochs were strays, or will be run again after a restart.
            self._epochs = {e: its for e, its in self._epochs.items() if epoch - 1 <= e <= epoch}
        self._epochs[epoch], self._newest_epoch = (self.before_epoch, step, count, seconds), epoch
        return self.before_epoch + seconds

    def _before(self, epoch: int, steps_before: int, seconds: float) -> float:
        previous = max((each for each in self._epochs if each < epoch), default=None)
        if previous is None:
            return 0.0
        before, step, count, its_seconds = self._epochs[previous]
        if len(self._epochs) > MAX_EPOCHS_KEPT:
            del self._epochs[min(self._epochs)]
        self._starts_again |= epoch == previous + 1 and seconds < its_seconds
        unprinted = max(steps_before - step, 0)  # The end of the epoch before.
        return (before + its_seconds * (1 + unprinted / max(count, 1))) * self._starts_again
