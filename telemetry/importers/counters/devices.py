"""Tells the links and disks that carry traffic from those that only repeat another's bytes."""

import re
from collections.abc import Mapping

from collectors.metrics import LOOPBACK

STACKED_LINK = re.compile(
    r"(veth|docker|br-|br\d|virbr|vnet|macvtap|bond|team|tun|tap|cni|cali|flannel|lxc|vxlan|ifb).*"
    r"|.+\.\d+"
)
STACKED_DISK = re.compile(r"(dm-|loop|md|ram|zram|sr)\d+.*|([shv]|xv)d[a-z]+\d+|.+\dp\d+")


def stacked_links(moved: Mapping[str, float]) -> set[str]:
    """Returns the links to leave out, given the bytes that each moved.

    In a container, such an interface may be the only one that has traffic, and then all are kept.
    """
    moved = {link: total for link, total in moved.items() if link != LOOPBACK}
    stacked = set(filter(STACKED_LINK.fullmatch, moved))
    lower = [total for link, total in moved.items() if link not in stacked]
    return stacked if lower and 2 * sum(lower) >= max(moved.values()) else set()
