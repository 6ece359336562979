"""Installs the shipped task prolog as an operator does, by setting its two paths."""

from collectors.containers.spool_mount import copy_probe
from tests.deploy.files import DEPLOY


def install_task_prolog(folder, spool):
    """Returns the script, and the folder that it puts on PYTHONPATH."""
    probe = folder / "install/lib/python3.11/site-packages/collectors/probe"
    copy_probe(probe)
    text = (DEPLOY / "slurm/task-prolog.sh").read_text()
    text = text.replace("\ninstall=/opt/telemetry ", f"\ninstall={folder}/install ")
    script = folder / "task-prolog.sh"
    script.write_text(text.replace("\nspool=/tmp ", f"\nspool={spool} "))
    script.chmod(0o755)
    return script, probe / "boot"
