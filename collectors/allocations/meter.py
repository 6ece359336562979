"""Measures a job that has no recorder, from outside. It needs the host's process ids."""

import threading
import time
from collections.abc import Mapping

from collectors.metrics import Sample
from collectors.sources import job_sources
from collectors.sources.bursts import Bursts
from collectors.sources.networks import OURS, JobInterfaces, as_job_samples, job_networks
from collectors.sources.sampler import MetricSource, samples_and_health, take_reading
from collectors.sources.tree import JobTree

IDLE_STOP_SECONDS = 20.0  # Fast sampling stops when nothing has read it for this long.


class JobMeter:
    """Reads one job's sources one after another, as a sampler's threads would outlive the job."""

    def __init__(self, tree: JobTree, more_sources: Mapping[str, MetricSource]) -> None:
        self._tree = tree
        self._sources = {**more_sources, **job_sources(tree)}
        self._links = JobInterfaces(tree)
        self._bursts = Bursts(self._links)
        self._thread = threading.Thread()
        self._read_at = 0.0

    def read(self, with_bursts: bool = True) -> list[Sample]:
        """Reads all sources. `with_bursts` keeps its own links under fast sampling too."""
        readings = {name: take_reading(source) for name, source in self._sources.items()}
        samples = list(samples_and_health(readings))
        if not self._links.has_own_namespace and job_networks(self._tree.members).keys() <= {OURS}:
            return samples  # Its links are the node's, which are read already.
        links = take_reading(self._links).samples
        if not self._links.has_own_namespace:
            return samples
        samples += as_job_samples(links)
        if with_bursts:
            samples += as_job_samples(self._bursts.samples())
            self._read_at = time.monotonic()
            if not self._thread.is_alive():
                self._thread = threading.Thread(target=self._sample_links, daemon=True)
                self._thread.start()
        return samples

    def release(self) -> None:
        """Lets go of the job's network namespace, which an open socket would keep alive."""
        self._tree.members = ()
        for source in self._sources.values():
            take_reading(source)

    def _sample_links(self) -> None:
        self._bursts.sample_while(lambda: time.monotonic() - self._read_at < IDLE_STOP_SECONDS)
