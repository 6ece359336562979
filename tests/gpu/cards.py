import shutil
from importlib import import_module

import pytest


def require_cards(count):
    if not shutil.which("nvidia-smi") or import_module("torch").cuda.device_count() < count:
        pytest.skip(f"needs {count} NVIDIA GPU{'s' * (count > 1)}, and a CUDA build of PyTorch")
