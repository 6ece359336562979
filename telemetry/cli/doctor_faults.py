"""The faulty parts that one reading of a node shows, for `telemetry doctor`.

With no run to count from, it goes by states, and by errors since the driver was loaded.
"""

from collections.abc import Iterator, Sequence

from collectors import metrics
from collectors.metrics import Sample
from telemetry.text.units import counted

GPU_STATES = {
    "failed": "a memory row could not be remapped. Replace the GPU.",
    "pending": "a bad memory row stays in use until the GPU is reset.",
}
GPU_ERRORS = {"ecc_uncorrected": "uncorrectable memory error", "nvlink_recovery": "NVLink failure"}


def faulty_parts(samples: Sequence[Sample]) -> Iterator[tuple[str, str]]:
    """Yields each faulty part's name, and what is wrong with it."""
    values = dict(samples)
    cards = [dict(labels) for (name, labels) in values if name == metrics.GPU_INFO.name]
    lanes = {c["gpu"]: values.get(metrics.GPU_PCIE_LANES.series(gpu=c["gpu"]), 0) for c in cards}
    for card in cards:
        gpu, part = card["gpu"], f"gpu {card['index']}"
        for state, text in GPU_STATES.items():
            if values.get(metrics.GPU_ROW_REMAPPING.series(gpu=gpu, state=state)):
                yield part, text
        for kind, noun in GPU_ERRORS.items():
            if count := values.get(metrics.GPU_ERRORS.series(gpu=gpu, kind=kind)):
                yield part, f"{counted(count, noun)} since its last reset. Look in `dmesg`."
        # Against the node's other cards, as many slots are narrow by design.
        widest = max(lanes[other["gpu"]] for other in cards if other["model"] == card["model"])
        widest = min(widest, values.get(metrics.GPU_PCIE_LANES_LIMIT.series(gpu=gpu), widest))
        if 0 < lanes[gpu] < widest:
            widths = f"{lanes[gpu]:.0f} PCIe lanes, where its peers have {widest:.0f}"
            yield part, f"{widths}. If that holds under load and its slot is as wide, reseat it."
    for (name, labels), is_up in values.items():
        if name == metrics.PORT_UP.name and not is_up:
            port = dict(labels)["port"]
            # One that was never up may simply have no cable.
            if falls := values.get(metrics.PORT_ERRORS.series(port=port, kind="downed")):
                yield (
                    port,
                    f"it has been up, and went down {counted(falls, 'time')}. Check its cable.",
                )
