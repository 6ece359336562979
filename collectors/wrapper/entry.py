"""The script that a launcher's task runs, by path, to join its node to a run.

It finds `collectors` by its own location, whatever the job's import path holds.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    del sys.path[0]  # This folder.
    if (root := str(Path(__file__).parents[2])) not in sys.path:
        sys.path.insert(0, root)

    from collectors.wrapper.remote_task import main

    sys.exit(main(*sys.argv[1:]))
