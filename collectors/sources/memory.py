"""The node's memory."""

from collections.abc import Iterator

import psutil

from collectors.metrics import MEMORY_AVAILABLE, MEMORY_SIZE, Sample


class NodeMemory:
    def read(self) -> Iterator[Sample]:
        memory = psutil.virtual_memory()
        yield MEMORY_SIZE.sample(memory.total)
        yield MEMORY_AVAILABLE.sample(memory.available)
