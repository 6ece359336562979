"""Has Open MPI start each rank through a script of ours, by the environment alone.

Its list of variables to forward would be simpler, but mpirun refuses that beside any `-x`.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from collectors.probe.faults import suppress

# Up to version 4, and from version 5.
AGENTS = (("OMPI_MCA_", "orte_fork_agent"), ("PRTE_MCA_", "odls_base_exec_agent"))
NAME = "telemetry"  # The script's $0, by which a later wrapper knows the agent for one of ours.


def agent_variables(
    shell: Sequence[str], script: str, environment: Mapping[str, str]
) -> dict[str, str]:
    """Returns the variables that make `script` the fork agent, or none if another is set.

    Open MPI splits an agent at spaces, and sends it in double quotes through each node's login
    shell. So the script travels as escapes, and a file that a node might lack is never named.
    """
    escaped = re.sub(rb"[^\w/.=-]", lambda found: b"\\x%02x" % found[0][0], os.fsencode(script))
    agent = " ".join([*shell, f".\t<(printf\t'{escaped.decode()}')", NAME])
    settings = "\n".join(_settings(environment))
    for prefix, name in AGENTS:
        theirs = environment.get(prefix + name, agent)
        if not is_ours(theirs) or re.search(rf"^\s*{name}\s*=", settings, re.M):
            return {}
    return {prefix + name: agent for prefix, name in AGENTS}


def is_ours(agent: str) -> bool:
    return agent.endswith(f"') {NAME}")


def _settings(environment: Mapping[str, str]) -> Iterator[str]:
    """Yields the text of Open MPI's parameter files, which our variables would override."""
    home = Path(os.path.expanduser("~"))
    paths = [home / ".openmpi/mca-params.conf", home / ".prte/mca-params.conf"]
    paths += map(Path, re.split("[,:]", environment.get("OMPI_MCA_mca_base_param_files", "")))
    mpirun = shutil.which("mpirun")
    for folder in (Path("/etc/openmpi"), Path(mpirun or "/bin/mpirun").parent.parent / "etc"):
        paths += [folder / "openmpi-mca-params.conf", folder / "prte-mca-params.conf"]
    for path in paths:
        with suppress(OSError):
            yield path.read_text(errors="replace")
