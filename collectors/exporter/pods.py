"""Measures a run that has a probe and no recorder, as in a pod or under Slurm's task prolog."""

from collections.abc import Iterable

from collectors.allocations.meter import JobMeter
from collectors.exporter.folders import OwnedFolder
from collectors.metrics import Sample
from collectors.sources.pauses import Pauses
from collectors.sources.tree import JobTree
from collectors.sources.writers import StepWriters


class PodMeter:
    def __init__(self) -> None:
        self.has_ended = False
        self._tree, self._writers = JobTree(), StepWriters()
        self._meter = JobMeter(self._tree, {"pauses": Pauses(self._tree, self._writers)})

    def read(self, folder: OwnedFolder, step_files: Iterable[str]) -> list[Sample] | None:
        """Returns the pod's samples, or None while none of its ranks is found."""
        self._writers.refresh(step_files, folder.file)
        if not self._writers.pids and not self._tree.members:
            return None
        self.has_ended = not self._writers.pids
        if self.has_ended:
            self._meter.release()
            return None
        self._tree.refresh(self._writers.pids, self._writers.ranks)
        return self._meter.read()
