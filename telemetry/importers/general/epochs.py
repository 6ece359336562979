"""Turns counts and times that start again in each epoch into ones that run on."""

MAX_EPOCHS_KEPT = 1000


class StepCounter:
    """Numbers steps through the whole run, whether or not the log's own count starts again."""

    def __init__(self, starts_again: bool = False, interval: int = 1) -> None:
        self.is_approximate = False  # An epoch has ended, and its length was not printed.
        self._starts_again, self._interval = starts_again, interval
        self._earlier: dict[int, int] = {}  # By epoch, the steps before it.
        self._last: tuple[int, int] | None = None  # An epoch and a count.
        self._first_epoch = 1
        self._unnamed_epoch = 0

    def epoch_of(self, count: int, total: int | None) -> int:
        """Numbers the epochs of a log that does not: one ends when the count reaches its total."""
        interval = self._interval
        if self._last and total and total - interval <= self._last[1] <= total:
            self._unnamed_epoch += count <= interval < self._last[1]
        return self._unnamed_epoch

    def step(self, epoch: int, count: int, total: int | None) -> int:
        last, self._last = self._last, (epoch, count)
        self._first_epoch = min(self._first_epoch, epoch)
        if last and not self._starts_again and epoch == last[0] + 1 and count <= last[1]:
            self._starts_again = True
        if not self._starts_again:
            return count
        if total:
            return (epoch - self._first_epoch) * total + count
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
        self._starts_again = starts_again
        self._earlier: dict[int, float] = {}  # By epoch, the seconds before it.
        self._last: tuple[int, int, int, float] | None = None

    def total(self, epoch: int, step: int, count: int, seconds: float) -> float:
        """Returns the time up to a step, given the `seconds` of the epoch's first `count` steps."""
        if self._last and epoch not in self._earlier:
            last_epoch, last_step, last_count, last_seconds = self._last
            self._starts_again |= epoch == last_epoch + 1 and seconds < last_seconds
            unprinted = max(step - count - last_step, 0)  # The end of the epoch before.
            whole = last_seconds * (1 + unprinted / max(last_count, 1))
            is_added = self._starts_again and epoch > last_epoch
            self._earlier[epoch] = (self._earlier[last_epoch] + whole) * is_added
        elif self._last and epoch == self._last[0] and len(self._earlier) > 2:
            # After a restart, the later epochs will be run again.
            self._earlier = {e: s for e, s in self._earlier.items() if epoch - 1 <= e <= epoch}
        self._last = epoch, step, count, seconds
        return self._earlier.setdefault(epoch, 0.0) + seconds
