"""A stand-in for pyxis and enroot, which no package registry has.

It is a real plug-in of Slurm, so Slurm itself carries its options and orders it before the task
prolog. As under theirs, a task is root in a user namespace, with the image as its root folder, its
own /tmp and no home. The image's variables win unless named in --container-env, and a mount whose
source is missing fails the task unless it has `nofail`. Images are folders, and have no names.
"""

import shutil
import subprocess
from pathlib import Path

from telemetry import marks
from tests.testbed import slurm

# Puts the container together under /mnt. The image gets the node's programs and a bare Python.
MOUNT_SCRIPT = """
set -ef
PATH=/usr/bin:/bin
mount -t tmpfs tmpfs /mnt
cp -r "$1/." /mnt
mkdir /mnt/tmp
bind() {
    [ -e "$1" ] || return 1
    if [ -d "$1" ]; then mkdir -p "/mnt$2"; else mkdir -p "/mnt${2%/*}" && touch "/mnt$2"; fi
    mount --rbind "$1" "/mnt$2"
}
for folder in /bin /dev /etc /lib /lib64 /proc /sys /usr; do bind $folder $folder || true; done
IFS=,
for entry in $(cat "$1/site-mounts" 2>/dev/null) $2; do
    IFS=: read -r source target flags <<END
$entry
END
    if bind "$source" "$target"; then
        case +$flags+ in *+ro+*) mount -o remount,bind,ro "/mnt$target" ;; esac
    else
        case +$flags+ in *+nofail+*) ;; *) echo "failed to mount $source" >&2; exit 1 ;; esac
    fi
done
"""


def why_not():
    has_tools = shutil.which("gcc") and Path("/usr/include/slurm/spank.h").exists()
    return slurm.why_not() or (None if has_tools else "these tests need gcc and libslurm-dev")


def install(folder):
    """Builds the plug-in in a folder that all can read, and returns its line for slurm.conf."""
    source, plugin = Path(__file__).with_suffix(".c"), folder / "spank_pyxis.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", plugin, source], check=True)
    (folder / "mount.sh").write_text(MOUNT_SCRIPT)
    (folder / "plugstack.conf").write_text(f"required {plugin} {folder / 'mount.sh'}\n")
    return f"PlugStackConfig={folder / 'plugstack.conf'}"


def make_image(folder, script, site_mounts=()):
    """Makes an image with `/train.py`, which finds `marks` only by the image's own PYTHONPATH.

    `site_mounts` stand for the lines of /etc/enroot/mounts.d.
    """
    (folder / "library").mkdir(parents=True)
    shutil.copy(marks.__file__, folder / "library")
    (folder / "train.py").write_text(script)
    (folder / "environment").write_text("PATH=/usr/bin:/bin\nPYTHONPATH=/library\nHOME=/root\n")
    (folder / "site-mounts").write_text(",".join(f"{path}:{path}" for path in site_mounts))
    return folder
