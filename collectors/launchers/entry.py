"""Run by its path on a node that a launcher has reached, whatever the job's import path holds."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if (root := str(Path(__file__).parents[2])) not in sys.path:
        sys.path.insert(0, root)

    from collectors.launchers.guest import main

    sys.exit(main(*sys.argv[1:]))
