"""Carries frames between two tap devices after a delay, as the kernel may have no netem."""

import collections
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def attach(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_HEADER))
    return descriptor


def main(near, far, seconds):
    ends, travelling = [attach(near), attach(far)], collections.deque()
    while True:
        patience = max(travelling[0][0] - time.monotonic(), 0) if travelling else None
        for end in select.select(ends, [], [], patience)[0]:
            other = ends[1 - ends.index(end)]
            travelling.append((time.monotonic() + float(seconds), other, os.read(end, 1 << 16)))
        while travelling and travelling[0][0] <= time.monotonic():
            os.write(*travelling.popleft()[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
