import io
import zipfile

import pytest

from telemetry.errors import TelemetryError
from telemetry.fleet.bundle import Psutil, bundle_for
from telemetry.fleet.node.records import Platform

MAC = "cp36-abi3-macosx_11_0_arm64"
ARM = "cp36-abi3-manylinux2014_aarch64"


def node(psutil_major=0):
    return Platform("aarch64", False, "cp312", "3.12", psutil_major)


def wheel(folder, tag):
    with zipfile.ZipFile(folder / f"{tag}.whl", "w") as archive:
        archive.writestr("psutil/__init__.py", tag)
        archive.writestr("psutil-7.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
    return Psutil.from_wheel(folder / f"{tag}.whl")


@pytest.mark.parametrize(
    "tag",
    [
        MAC,
        "cp36-abi3-manylinux2014_x86_64",
        "cp36-abi3-musllinux_1_2_aarch64",
        "cp311-cp311-linux_aarch64",
    ],
)
def test_psutil_for_another_platform_is_refused_with_the_download_command(tmp_path, tag):
    with pytest.raises(TelemetryError, match=r"--platform manylinux2014_aarch64 .*--psutil-wheel"):
        bundle_for(node(), [wheel(tmp_path, tag)])


def test_the_wheel_that_fits_the_node_is_bundled(tmp_path):
    bundle = bundle_for(node(), [wheel(tmp_path, MAC), wheel(tmp_path, ARM)])
    assert zipfile.ZipFile(io.BytesIO(bundle.data)).read("psutil/__init__.py") == ARM.encode()


def test_a_nodes_own_psutil_serves_when_none_here_fits(tmp_path):
    bundle = bundle_for(node(psutil_major=7), [wheel(tmp_path, MAC)])
    tops = {name.split("/")[0] for name in zipfile.ZipFile(io.BytesIO(bundle.data)).namelist()}
    libraries = {"prometheus_client", "pynvml.py", "tomli"}
    assert tops == {"__main__.py", "_telemetry_backports.py", "collectors", "telemetry", *libraries}
