"""The process that reads a job's output for `telemetry run --log`, until the job has ended."""

import json
import os
import select
import socket
import sys
import time
from pathlib import Path

from collectors.process import is_running
from collectors.wrapper.output_relay import READ_BYTES, STAMP
from telemetry.importers.follower import POLL_SECONDS, FileFollower, LogRecorder, log_file_name

EXIT_POLL_SECONDS = 0.1  # For the job's end.
QUIET_SECONDS, MAX_DRAIN_SECONDS = 1.0, 4.0  # After it.


def follow(
    pid: int,
    folder: str,
    pattern: str | None,
    files: dict[str, tuple[int, str]],
    sockets: list[int],
) -> None:
    """Records steps from the job's log files and relayed output, until process `pid` ends."""
    # The spool is open to every user of the node, and a job's losses are its owner's business.
    descriptor = os.open(Path(folder, log_file_name()), os.O_WRONLY | os.O_CREAT, 0o600)
    recorder = LogRecorder(lambda data: os.write(descriptor, data), pattern)
    followers = [
        FileFollower(Path(path), recorder, (offset, bytes.fromhex(mark)))
        for path, (offset, mark) in files.items()
    ]
    relays = [socket.socket(fileno=each) for each in sockets]
    ended, checked, last_output = float("inf"), 0.0, 0.0
    while (now := time.monotonic()) < ended + MAX_DRAIN_SECONDS:
        if now - checked > EXIT_POLL_SECONDS:
            checked, ended = now, ended if is_running(pid) else min(ended, now)
        for follower in followers:
            follower.poll()
        # A process that the job left behind may hold its output open.
        if now >= ended and (not relays or now > max(ended, last_output) + QUIET_SECONDS):
            break
        for relay in select.select(
            relays, [], [], POLL_SECONDS if followers else EXIT_POLL_SECONDS
        )[0]:
            if message := relay.recv(STAMP.size + READ_BYTES):
                recorder.feed(relay, message[STAMP.size :], STAMP.unpack_from(message)[0])
                last_output = time.monotonic()
            else:
                relays.remove(relay)
        recorder.save()
    recorder.close()


if __name__ == "__main__":
    follow(**json.loads(sys.argv[1]))
