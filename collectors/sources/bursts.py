"""Fast sampling of links: the rate that each sustains while it sends, and the time at that rate.

Results are counters of seconds and bytes, so a slow reader loses nothing of what was seen.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol

from collectors.metrics import (
    DIRECTIONS,
    LINK_ACTIVE_SECONDS,
    LINK_SUSTAINED_BYTES,
    LINK_SUSTAINED_SECONDS,
    Sample,
)
from collectors.sampler import AbsentError

INTERVAL_SECONDS = 0.02
CPU_BUDGET = 0.02  # Of one core. Links that are costly to read are read less often.
CHATTER_BYTES_PER_SECOND = 60_000  # Logs and heartbeats stay below this.
BACKGROUND = 1 / 8  # Below this share of the usual rate, or of the other direction, is no burst.
MEMORY_SECONDS = 5.0  # How quickly the usual rate forgets.
REFRESH_SECONDS = (0.5, 2.0)  # The range in which slow drivers refresh their counters.
MOST_KEPT = 3000  # A minute's counts, for a reader that is held up.

Kept = deque[tuple[float, dict[str, tuple[int, int]]]]  # Unix times, and the counts then.


class Links(Protocol):
    def byte_counts(self) -> dict[str, tuple[int, int]]:
        """Bytes received and transmitted so far, by link."""


class _Refresh:
    """Some drivers refresh counters once a second, so a link that is always busy seems to send in
    one interval out of fifty. A link is under that suspicion until it changes twice in short order.
    """

    def __init__(self) -> None:
        self._unchanged_seconds = math.inf
        self._shortest_seconds = math.inf

    def hidden_seconds(self, seconds: float, changed: bool) -> float:
        """For how long before this interval its bytes may have been under way."""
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
    """One direction of one link.

    A burst's first and last intervals are partly idle, and a token bucket inflates the first, so
    only those between them count as sustained. One quiet interval does not end a burst: on a slow
    link, offloaded segments arrive further apart than the samples.
    """

    def __init__(self) -> None:
        self.active_seconds = 0.0
        self.sustained_seconds = 0.0
        self.sustained_bytes = 0
        self._refresh = _Refresh()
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
        fading = math.exp(-seconds / MEMORY_SECONDS)
        self._weight *= fading
        self._weighted_log_rate *= fading
        rate = moved / seconds
        if rate < CHATTER_BYTES_PER_SECOND or moved < opposite * BACKGROUND:
            return False  # The second case is acknowledgements.
        self._weight += moved
        self._weighted_log_rate += moved * math.log(rate)
        return rate >= BACKGROUND * math.exp(self._weighted_log_rate / self._weight)


class Bursts:
    """Starts its own sampling thread at the first read that finds links."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._meters: dict[tuple[str, str], BurstMeter] = {}
        self._thread = threading.Thread(target=self._sample_forever, daemon=True)
        self._counts: dict[str, tuple[int, int]] = {}
        self._counted_at = 0.0
        self._kept: Kept = deque(maxlen=0)

    def keep_counts(self) -> Kept:
        """From now on each sample is added to this, for the caller to take."""
        self._kept = deque(maxlen=MOST_KEPT)
        return self._kept

    def read(self) -> Iterator[Sample]:
        if self._thread.ident is None:
            self.observe(time.monotonic())
            self._thread.start()
        if not self._thread.is_alive():
            raise RuntimeError("fast sampling has stopped")
        return self.samples()

    def samples(self) -> Iterator[Sample]:
        for (link, direction), meter in self._meters.items():
            labels = {"link": link, "direction": direction}
            yield LINK_ACTIVE_SECONDS.sample(meter.active_seconds, **labels)
            yield LINK_SUSTAINED_SECONDS.sample(meter.sustained_seconds, **labels)
            yield LINK_SUSTAINED_BYTES.sample(meter.sustained_bytes, **labels)

    def observe(self, now: float) -> None:
        counts = self._links.byte_counts()
        self._kept.append((time.time(), counts))
        if counts.keys() != self._counts.keys():
            # Replaced whole, because another thread reads it.
            keys = [(link, direction) for link in counts for direction in DIRECTIONS]
            self._meters = {key: self._meters.get(key) or BurstMeter() for key in keys}
        for link in counts.keys() & self._counts.keys():
            moved = [new - old for new, old in zip(counts[link], self._counts[link], strict=True)]
            if min(moved) >= 0 and now > self._counted_at:  # A fall is a reset.
                for direction, own, opposite in zip(DIRECTIONS, moved, moved[::-1], strict=True):
                    self._meters[link, direction].add(now - self._counted_at, own, opposite)
        self._counts, self._counted_at = counts, now

    def _sample_forever(self) -> None:
        cost_seconds = 0.0
        while True:
            time.sleep(max(INTERVAL_SECONDS, cost_seconds / CPU_BUDGET))
            before = time.thread_time()
            with suppress(AbsentError, OSError):  # The links' own source reports these.
                self.observe(time.monotonic())
            cost_seconds += (time.thread_time() - before - cost_seconds) / 10
