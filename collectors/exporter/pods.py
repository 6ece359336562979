"""Measures a pod from outside, as it has a probe and no recorder. It needs the host's PIDs."""

import threading
import time
from collections.abc import Iterable

from collectors.exporter.folders import OwnedFolder
from collectors.metrics import Sample
from collectors.sources import job_sources
from collectors.sources.bursts import Bursts
from collectors.sources.networks import JobInterfaces, as_job_samples
from collectors.sources.pauses import Pauses
from collectors.sources.sampler import samples_and_health, take_reading
from collectors.sources.tree import JobTree
from collectors.sources.writers import StepWriters

IDLE_STOP_SECONDS = 10.0  # Fast sampling stops when nothing has read it for this long.


class PodMeter:
    """Reads one pod's sources one after another, as a sampler's threads would outlive the pod."""

    def __init__(self) -> None:
        self.has_ended = False
        self._tree, self._writers = JobTree(), StepWriters()
        self._sources = job_sources(self._tree) | {"pauses": Pauses(self._tree, self._writers)}
        self._links = JobInterfaces(self._tree)
        self._bursts = Bursts(self._links)
        self._thread = threading.Thread()
        self._read_at = 0.0

    def read(self, folder: OwnedFolder, step_files: Iterable[str]) -> list[Sample] | None:
        """Returns the pod's samples, or None while none of its ranks is found."""
        self._writers.refresh(step_files, folder.file)
        if not self._writers.pids and not self._tree.members:
            return None
        self.has_ended = not self._writers.pids
        if self.has_ended:
            self._tree.members = ()  # One more read lets go of the pod's namespace.
        else:
            self._tree.refresh(self._writers.pids, self._writers.ranks)
        readings = {name: take_reading(source) for name, source in self._sources.items()}
        if self.has_ended:
            return None
        samples, links = list(samples_and_health(readings)), take_reading(self._links).samples
        if self._links.has_own_namespace:
            samples += as_job_samples([*links, *self._bursts.samples()])
            self._read_at = time.monotonic()
            if not self._thread.is_alive():
                self._thread = threading.Thread(target=self._sample_links, daemon=True)
                self._thread.start()
        return samples

    def _sample_links(self) -> None:
        self._bursts.sample_while(lambda: time.monotonic() - self._read_at < IDLE_STOP_SECONDS)
