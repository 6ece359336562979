"""The node's CPU time."""

from collections.abc import Iterator

import psutil

from collectors.metrics import CPU_SECONDS, Sample


class Cpu:
    """Reads cumulative times, as psutil keeps the baseline of its percentages per thread."""

    def read(self) -> Iterator[Sample]:
        times = psutil.cpu_times()
        busy = times.user + times.nice + times.system + times.irq + times.softirq
        yield CPU_SECONDS.sample(busy, mode="busy")
        yield CPU_SECONDS.sample(times.idle, mode="idle")
        yield CPU_SECONDS.sample(times.iowait, mode="iowait")
        yield CPU_SECONDS.sample(times.steal, mode="steal")
