"""What a PCIe link carries in one direction, after its line coding."""

from pathlib import Path

from collectors.sources.kernel import attribute, count

# By generation: a lane's gigatransfers a second, and the share of them that is data.
LANES = {
    1: (2.5, 8 / 10),
    2: (5.0, 8 / 10),
    3: (8.0, 128 / 130),
    4: (16.0, 128 / 130),
    5: (32.0, 128 / 130),
    6: (64.0, 242 / 256),
}
GENERATIONS = {gigatransfers: generation for generation, (gigatransfers, _) in LANES.items()}
MAX_LANES = 32  # A link that is down may claim 63 or 255.


def link_bytes_per_second(generation: int | None, width: int | None) -> float | None:
    if generation is None or generation not in LANES or not width or width > MAX_LANES:
        return None
    gigatransfers, efficiency = LANES[generation]
    return width * gigatransfers * 1e9 * efficiency / 8


def slowest_link_bytes_per_second(device: Path) -> float | None:
    """Returns the rate of the slowest link between a device in sysfs and the CPU.

    A card may have a bridge of its own, and then its own link says nothing of the slot's.
    """
    bridges = (parent for parent in device.parents if parent.name.count(":") == 2)
    return min(filter(None, map(_own_link, (device, *bridges))), default=None)


def _own_link(device: Path) -> float | None:
    try:
        gigatransfers = float(attribute(device / "current_link_speed").partition(" GT/s")[0])
    except ValueError:
        return None
    width = count(device / "current_link_width")
    return link_bytes_per_second(GENERATIONS.get(gigatransfers), width)
