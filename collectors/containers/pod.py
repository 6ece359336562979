"""`python -m collectors.containers.pod RUN_ID`: a pod's init container, which leaves the probe.

Nothing of ours stays in the pod. The node's collector measures it from outside.
"""

import socket
import sys
import time
from pathlib import Path

from collectors.containers.spool_mount import PROBE_INSIDE, SPOOL_INSIDE, copy_probe
from collectors.probe.faults import warn
from collectors.probe.records import FORMAT
from collectors.storage.recording import LONGEST_RUN_ID, RUN_FILE, is_run_id, json_line
from collectors.storage.spool import RunSpool


def main(arguments: list[str]) -> None:
    """Writes the run's file and copies the probe. It only warns: a failure would stop the pod."""
    if len(arguments) != 1 or not is_run_id(arguments[0]):
        return warn(f"the pod runs unrecorded: give one id, of 1 to {LONGEST_RUN_ID} characters.")
    facts = {
        "run_id": arguments[0],
        "node": socket.gethostname(),
        "started": time.time(),
        "pod": True,
    }
    try:
        RunSpool(Path(SPOOL_INSIDE)).publish(RUN_FILE, json_line({"format": FORMAT, **facts}))
        copy_probe(Path(PROBE_INSIDE))
    except OSError as error:
        warn(f"the pod runs unrecorded: {error}.")


if __name__ == "__main__":
    main(sys.argv[1:])
