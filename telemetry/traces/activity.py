"""What a trace's host and device did: the training thread, its fetches, and the device's work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from telemetry.models.counters import Floats
from telemetry.traces import names
from telemetry.traces.events import Events, Kind
from telemetry.traces.intervals import NONE, Indices, Innermost, Intervals


def _longest_in_all(groups: Indices, events: Events) -> int:
    return int(np.bincount(groups, events.ends - events.starts).argmax())


@dataclass(frozen=True)
class DeviceActivity:
    """On a CPU, operators stand for kernels, and gloo's calls for a collective's."""

    events: Events

    @cached_property
    def host(self) -> Events:
        """Operators and annotations. Before PyTorch 1.12 a trace does not tell them apart."""
        return self.events.of(Kind.OPERATOR, Kind.ANNOTATION)

    @cached_property
    def operators(self) -> Events:
        host = self.events.of(Kind.OPERATOR)
        return host[~host.matches(names.OLD_ANNOTATION)]

    @cached_property
    def annotations(self) -> Events:
        host = self.host
        is_marked = (host.kinds == Kind.ANNOTATION) | host.matches(names.OLD_ANNOTATION)
        return host[is_marked & ~host.matches(names.PROFILER_STEP)]

    @cached_property
    def training_thread(self) -> int:
        """The thread that takes the steps, or else the busiest."""
        for events in (*map(self.host.named, (names.PROFILER_STEP, names.UPDATE)), self.operators):
            if len(events):
                return _longest_in_all(events.thread_ids, events)
        return NONE

    def on_training_thread(self, events: Events) -> Events:
        return events[events.thread_ids == self.training_thread]

    @cached_property
    def fetches(self) -> Events:
        """The training thread's waits for a batch. Another thread's hold nothing up."""
        return self.on_training_thread(self.host.named(names.FETCH))

    @cached_property
    def backward(self) -> Intervals:
        return self.operators.named(names.BACKWARD).union

    @cached_property
    def devices(self) -> list[object]:
        """The GPUs that ran kernels, the busiest first."""
        kernels, seconds = self.events.of(Kind.KERNEL), dict[object, float]()
        by_thread = np.bincount(kernels.thread_ids, kernels.ends - kernels.starts)
        for thread in np.unique(kernels.thread_ids).tolist():
            device = self.events.threads[thread][0]
            seconds[device] = seconds.get(device, 0.0) + by_thread[thread]
        return sorted(seconds, key=seconds.__getitem__, reverse=True)

    def _on_device(self, kind: Kind) -> Events:
        streams = [n for n, (pid, _) in enumerate(self.events.threads) if pid in self.devices[:1]]
        events = self.events.of(kind)
        return events[np.isin(events.thread_ids, streams)]

    @cached_property
    def kernels(self) -> Events:
        """The kernels that compute."""
        if self.devices:
            kernels = self._on_device(Kind.KERNEL)
            return kernels[~kernels.matches(names.COLLECTIVE_KERNEL)]
        own = self.on_training_thread(self.operators)
        return own[~own.matches(names.COLLECTIVE_OPERATOR) & ~self.fetches.union.holds(own.starts)]

    @cached_property
    def collectives(self) -> Events:
        if self.devices:
            return self._on_device(Kind.KERNEL).named(names.COLLECTIVE_KERNEL)
        return self.host.named(names.CPU_COLLECTIVE)

    @cached_property
    def copies(self) -> Events:
        return self._on_device(Kind.COPY)

    @cached_property
    def computing(self) -> Intervals:
        if self.devices:
            return self.kernels.union
        return self.kernels.union - self.operators.named(names.COLLECTIVE_OPERATOR).union

    @cached_property
    def exposed(self) -> Intervals:
        """The time in collectives that nothing hides. A CPU's fetch is work that hides them."""
        exposed = self.collectives.union - self.computing
        if not self.devices:
            return exposed - self.fetches.union
        # Gloo also serves GPUs, as for objects and barriers. It runs no kernel.
        on_host = self.host.named(names.CPU_COLLECTIVE).union
        return exposed | on_host - (self.computing | self.copies.union | self.fetches.union)

    @cached_property
    def copying(self) -> Intervals:
        return self.copies.union - (self.computing | self.exposed)

    @cached_property
    def busy(self) -> Intervals:
        return self.computing | self.exposed | self.copying

    @cached_property
    def _launches(self) -> Events:
        launches = self.events.of(Kind.LAUNCH)
        launches = launches[np.isfinite(launches.correlations)]
        return launches[np.argsort(launches.correlations, kind="stable")]

    def launches_of(self, work: Events) -> tuple[Floats, Indices]:
        """Returns when each kernel was launched, and by which thread.

        One whose launch is not in the trace counts as launched when it started, by no thread.
        """
        launches = self._launches
        if not self.devices:
            return work.starts, work.thread_ids
        if not len(launches):
            return work.starts, np.full(len(work), NONE)
        rows = launches.correlations.searchsorted(work.correlations).clip(max=len(launches) - 1)
        is_found = launches.correlations[rows] == work.correlations
        return (
            np.where(is_found, (launches.starts[rows] + launches.ends[rows]) / 2, work.starts),
            np.where(is_found, launches.thread_ids[rows], NONE),
        )

    @cached_property
    def _work_done_by(self) -> tuple[Floats, Floats]:
        """The times of the launches in order, and when all that was launched before each ends."""
        launched = self.launches_of(self.kernels)[0]
        order = np.argsort(launched)
        return launched[order], np.maximum.accumulate(np.append(0.0, self.kernels.ends[order]))

    def on_device_clock(self, times: Floats) -> Floats:
        """Returns when the device reached each of the host's moments, as a CUDA event would."""
        if not self.devices:
            return times
        launched, done = self._work_done_by
        return np.asarray(np.maximum(times, done[launched.searchsorted(times)]))


def enclosing(spans: Events, times: Floats, threads: Indices) -> Indices:
    """Returns the row of the innermost span around each moment of a thread, or NONE."""
    found = np.full(len(times), NONE)
    for thread in np.unique(threads[threads != NONE]).tolist():
        rows = np.flatnonzero(spans.thread_ids == thread)
        if not len(rows):  # Some versions number a launch's thread in another way.
            rows = np.arange(len(spans))
        asked = np.sort(times[threads == thread])
        rows = rows[asked.searchsorted(spans.starts[rows]) < asked.searchsorted(spans.ends[rows])]
        inner = Innermost.of(spans.starts[rows], spans.ends[rows]).at(times[threads == thread])
        found[threads == thread] = np.append(rows, NONE)[inner]
    return found
