"""Tells the links and disks that carry traffic from those that only repeat another's bytes."""

import re
from collections.abc import Mapping

from collectors.metrics import LOOPBACK
from telemetry.models.link_names import STACKED_LINKS

STACKED_DISK = re.compile(r"(dm-|loop|md|ram|zram|sr)\d+.*|([shv]|xv)d[a-z]+\d+|.+\dp\d+")


def stacked_links(moved: Mapping[str, float]) -> set[str]:
    """Returns the links to leave out, given the bytes that each moved.

    In a container, such an interface may be the only one that has traffic, and then all are kept.
    """
    moved = {link: total for link, total in moved.items() if link != LOOPBACK}
    stacked = {link for link in moved if re.fullmatch(STACKED_LINKS, link)}
    lower = [total for link, total in moved.items() if link not in stacked]
    return stacked if lower and 2 * sum(lower) >= max(moved.values()) else set()
