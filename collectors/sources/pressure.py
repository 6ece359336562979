"""The kernel's pressure stall information."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from collectors.metrics import PRESSURE_SECONDS, Sample
from collectors.sources.kernel import attribute
from collectors.sources.sampler import AbsentError


@dataclass(frozen=True)
class Pressure:
    procfs: Path = Path("/proc")

    def read(self) -> Iterator[Sample]:
        for resource in ("cpu", "io", "memory"):
            some = re.match(r"some .*total=(\d+)", attribute(self.procfs / "pressure" / resource))
            if some is None:
                raise AbsentError("the kernel keeps no pressure figures (boot it with psi=1)")
            yield PRESSURE_SECONDS.sample(int(some[1]) / 1e6, resource=resource)
