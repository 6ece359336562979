"""Fast sampling of links: the rate that each sustains while it sends, and the time at that rate.

Results are counters of seconds and bytes, so a slow reader loses nothing of what was seen.
"""

import math
import operator
import threading
import time
from collections import deque
from collections.abc import Callable
from statistics import median_high
from typing import Protocol

from collectors.metrics import (
    DIRECTIONS,
    LINK_ACTIVE_SECONDS,
    LINK_SUSTAINED_BYTES,
    LINK_SUSTAINED_SECONDS,
    RECEIVE,
    TRANSMIT,
    Sample,
)
from collectors.probe.faults import suppress
from collectors.sources.sampler import AbsentError

INTERVAL_SECONDS = 0.02
QUIET_SECONDS = 30.0  # After this long with only idle traffic, fast samples tell nothing.
QUIET_INTERVAL_SECONDS = 0.2
SNAPSHOTS_PER_ROUND = 10
MAX_WAITING = 100  # Beyond this, the sampling thread does not wait for a reader.
MAX_THREAD_SHARE = 0.02  # Of one thread's time. Links that are costly to read are read less often.
IDLE_BYTES_PER_SECOND = 60_000  # Logs and heartbeats stay below this.
# Below this share of the usual rate, or of the other direction, is no burst.
BACKGROUND_SHARE = 1 / 8
DECAY_SECONDS = 5.0  # The time constant of the usual rate's moving average.
REFRESH_SECONDS = (0.5, 2.0)  # The range in which slow drivers refresh their counters.
MAX_HISTORY = 3000  # A minute's counts, for a reader that is held up.

Counts = dict[str, tuple[int, int]]  # Bytes received and transmitted so far, by link.
CounterSnapshot = Callable[[], Counts]
CountHistory = deque[tuple[float, Counts]]  # Unix times, and the counts then.


class Links(Protocol):
    def snapshot(self) -> CounterSnapshot:
        """Reads the counters now, and returns a function that parses them later."""


class _SlowRefreshDetector:
    """Detects a driver that refreshes its counters only about once a second.

    Its link seems to send in one interval out of fifty, even if it is always busy. A link is
    suspected of that until its counters change twice in quick succession.
    """

    def __init__(self) -> None:
        self._unchanged_seconds = math.inf
        self._shortest_seconds = math.inf

    def hidden_seconds(self, seconds: float, changed: bool) -> float:
        """Returns for how long before this interval its bytes may have been under way."""
        self._unchanged_seconds += seconds
        if not changed:
            return 0.0
        self._shortest_seconds = min(self._shortest_seconds, self._unchanged_seconds)
        gap_seconds, self._unchanged_seconds = self._unchanged_seconds, 0.0
        quickest, slowest = REFRESH_SECONDS
        if not quickest <= self._shortest_seconds <= slowest + seconds:
            return 0.0
        # The period is known only to within an interval at each end.
        return max(0.0, min(gap_seconds - seconds, self._shortest_seconds + seconds))


class BurstMeter:
    """Sums the time and bytes in the bursts of one direction of one link.

    A burst's first and last intervals are partly idle, and a token bucket inflates the first, so
    only those between them count as sustained. One quiet interval does not end a burst: on a slow
    link, offloaded segments arrive further apart than the samples.
    """

    def __init__(self) -> None:
        self.active_seconds = 0.0
        self.sustained_seconds = 0.0
        self.sustained_bytes = 0
        self._refresh = _SlowRefreshDetector()
        self._length = 0
        self._newest = (0.0, 0)
        self._pause = (0.0, 0)
        self._weight = 0.0
        self._weighted_log_rate = 0.0

    def add(self, seconds: float, moved: int, opposite: int) -> None:
        hidden_seconds = self._refresh.hidden_seconds(seconds, changed=bool(moved or opposite))
        if self._is_sending(seconds, moved, opposite):
            self.active_seconds += hidden_seconds
            if self._length >= 2:
                self.sustained_seconds += self._newest[0]
                self.sustained_bytes += self._newest[1]
            self._newest = (seconds + self._pause[0], moved + self._pause[1])
            self.active_seconds += self._newest[0]
            self._length += 1
            self._pause = (0.0, 0)
        elif self._length and not self._pause[0]:
            self._pause = (seconds, moved)
        else:
            self._length, self._pause = 0, (0.0, 0)

    def _is_sending(self, seconds: float, moved: int, opposite: int) -> bool:
        fading = math.exp(-seconds / DECAY_SECONDS)
        self._weight *= fading
        self._weighted_log_rate *= fading
        rate = moved / seconds
        if rate < IDLE_BYTES_PER_SECOND or moved < opposite * BACKGROUND_SHARE:
            return False  # The second case is acknowledgements.
        self._weight += moved
        self._weighted_log_rate += moved * math.log(rate)
        return rate >= BACKGROUND_SHARE * math.exp(self._weighted_log_rate / self._weight)


class Bursts:
    """The source of links' burst metrics. It starts a sampling thread once it finds links.

    Code that runs just after a sleep finds the CPU's caches cold, and costs several times as much.
    So the thread only takes raw snapshots, and they are parsed in batches.

    With `reads_sleep`, a snapshot is charged for its wall time: on mlx5 each read is a firmware
    command, which the driver sleeps through and the job's own commands queue behind.
    """

    def __init__(self, links: Links, reads_sleep: bool = False) -> None:
        self._links, self._reads_sleep = links, reads_sleep
        self._meters: dict[tuple[str, str], BurstMeter] = {}
        self._thread = threading.Thread(target=self.sample_while, args=[lambda: True], daemon=True)
        self._snapshots: deque[tuple[float, CounterSnapshot]] = deque()
        self._metering = threading.Lock()
        self._counts: Counts = {}
        self._counted_at = self._quiet_seconds = 0.0
        self._history: CountHistory | None = None

    def keep_counts(self) -> CountHistory:
        """Returns a queue to which each later read adds its fast samples, for the caller."""
        self._history = deque(maxlen=MAX_HISTORY)
        return self._history

    def read(self) -> list[Sample]:
        if self._thread.ident is None:
            self.observe(time.monotonic())
            self._thread.start()
        if not self._thread.is_alive():
            raise RuntimeError("fast sampling has stopped")
        return self.samples()

    def samples(self) -> list[Sample]:
        with self._metering:
            self._meter_snapshots()
            return [
                metric.sample(value, link=link, direction=direction)
                for (link, direction), meter in self._meters.items()
                for metric, value in (
                    (LINK_ACTIVE_SECONDS, meter.active_seconds),
                    (LINK_SUSTAINED_SECONDS, meter.sustained_seconds),
                    (LINK_SUSTAINED_BYTES, meter.sustained_bytes),
                )
            ]

    def observe(self, now: float) -> None:
        self._snapshots.append((now, self._links.snapshot()))

    def sample_while(self, is_wanted: Callable[[], bool]) -> None:
        busy_interval = INTERVAL_SECONDS
        while is_wanted():
            before, wall_seconds = time.thread_time(), []
            for _ in range(SNAPSHOTS_PER_ROUND):
                is_quiet = self._quiet_seconds > QUIET_SECONDS and self._history is None
                time.sleep(max(QUIET_INTERVAL_SECONDS * is_quiet, busy_interval))
                now = time.monotonic()
                with suppress(AbsentError, OSError):  # The links' own source reports these.
                    self.observe(now)
                wall_seconds.append(time.monotonic() - now)
            cost_seconds = (time.thread_time() - before) / SNAPSHOTS_PER_ROUND
            if self._reads_sleep:  # The median, as a wait for a CPU is not the links' cost.
                cost_seconds = max(cost_seconds, median_high(wall_seconds))
            busy_interval = max(INTERVAL_SECONDS, cost_seconds / MAX_THREAD_SHARE)
            if len(self._snapshots) >= MAX_WAITING:
                self.samples()

    def _meter_snapshots(self) -> None:
        began, moved, to_unix_time = self._counted_at, 0, time.time() - time.monotonic()
        for _ in range(len(self._snapshots)):
            now, snapshot = self._snapshots.popleft()
            counts = snapshot()
            if self._history is not None:
                self._history.append((now + to_unix_time, counts))
            moved += self._meter(now, counts)
        seconds = self._counted_at - began
        is_busy = moved > IDLE_BYTES_PER_SECOND * seconds or not began
        self._quiet_seconds = 0.0 if is_busy else self._quiet_seconds + seconds

    def _meter(self, now: float, counts: Counts) -> int:
        """Feeds one snapshot to the meters, and returns the bytes moved since the last."""
        if counts.keys() != self._counts.keys():
            keys = [(link, direction) for link in counts for direction in DIRECTIONS]
            self._meters = {key: self._meters.get(key) or BurstMeter() for key in keys}
        seconds, moved = now - self._counted_at, 0
        for link in counts.keys() & self._counts.keys():
            received, sent = map(operator.sub, counts[link], self._counts[link])
            if received >= 0 and sent >= 0 and seconds > 0:  # A fall is a reset.
                self._meters[link, RECEIVE].add(seconds, received, sent)
                self._meters[link, TRANSMIT].add(seconds, sent, received)
                moved += received + sent
        self._counts, self._counted_at = counts, now
        return moved
