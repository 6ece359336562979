"""Builds a stand-in NVIDIA driver library, for the real pynvml to load in a subprocess.

    environment = nvml.environment(nvml.build(folder), nvml.fault("Power", nvml.LOST), gpus=2)

| setting           | usual  | meaning                                                |
|-------------------|--------|--------------------------------------------------------|
| gpus              | 1      | number of cards                                        |
| utilization       | 97     | percent                                                |
| sm_percent        | 85     | SM activity                                            |
| milliwatts        | 612500 | power drawn, of 700 W                                  |
| reasons           | 0x4    | clock event bits                                       |
| memory            | 1      | 0 makes the memory queries succeed with all zeros      |
| gpm               | 1      | 0 is a card older than Hopper                          |
| gpm_refused       |        | a GPM metric id whose status is NOT_SUPPORTED          |
| gpm_nan           |        | a GPM metric id whose value is NaN                     |
| nvlink            | 4      | generation: 4 counts KiB, 5 counts bytes, 0 has none   |
| pcie_bytes        | 2000   | sent between two reads; half as much is received       |
| reset_after       |        | reads after which the NVLink counters start again      |
| pid_on_N          |        | the process that computes on card N                    |
| pcie_lanes_N      | 16     | the width of card N's link, of 16                      |
| xids              |        | a file whose lines, `CARD CODE`, are Xid events        |
| field_N           | 0      | card 0's field N. A count grows by this at each read   |
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

LIBRARY = "libnvidia-ml.so.1"
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED = 3, 4, 9
LOST, RESET_REQUIRED, VERSION_MISMATCH, NO_MEMORY, UNKNOWN, HANG = 15, 16, 18, 20, 999, -1


def build(folder, driver="current"):
    """An `old` driver lacks the newer calls, and a `future` one the deprecated calls."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc to build the stand-in NVML")
    source = Path(__file__).with_suffix(".c")
    options = ["-shared", "-fPIC", f"-DDRIVER_{driver.upper()}"]
    subprocess.run(["gcc", *options, "-o", folder / LIBRARY, source], check=True)
    return folder


def fault(call, status, gpu=-1, after=0):
    """Calls whose name contains `call` give `status`, once `after` of them have succeeded."""
    return f"{call}:{gpu}:{status}:{after}"


def uuid(index):
    return f"GPU-00000000-0000-0000-0000-{index:012}"


def environment(folder, *faults, **settings):
    """This process's environment, with the library in `folder` in front of any real one."""
    path = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    return {
        **os.environ,
        **{f"NVML_{name.upper()}": str(value) for name, value in settings.items()},
        "NVML_FAULTS": " ".join(faults),
        "LD_LIBRARY_PATH": os.pathsep.join(path),
    }
