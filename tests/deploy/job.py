"""One rank, which talks over loopback and steps for good. Rank 1 is slow.

After three steps, `stall` stops it and `fail` ends it.
"""

import os
import socket
import sys
import threading
import time

import telemetry


def talk():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sender = socket.create_connection(listener.getsockname())
        receiver, _ = listener.accept()
    while True:
        sender.sendall(bytes(20_000))
        receiver.recv(20_000, socket.MSG_WAITALL)
        time.sleep(0.005)


def main():
    if sys.argv[1:]:
        for _ in range(3):
            telemetry.step()
        if "fail" in sys.argv:
            sys.exit(1)
        threading.Event().wait()
    threading.Thread(target=talk, daemon=True).start()
    work_seconds = 0.1 if os.environ["RANK"] == "1" else 0.01
    while True:
        with telemetry.phase("compute"):
            time.sleep(work_seconds)
        with telemetry.phase("communication"):
            time.sleep(0.11 - work_seconds)
        telemetry.step()


if __name__ == "__main__":
    main()
