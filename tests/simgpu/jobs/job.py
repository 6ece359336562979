"""The settings of a training job on the simulated GPU. Importing this needs no PyTorch."""

from dataclasses import dataclass

from tests.testbed.job import StagedJob

# Steps between two checkpoints, and between two logged losses where the host runs ahead.
PERIOD = 4
FEATURES = 16


@dataclass(frozen=True)
class Job(StagedJob):
    """A job's one argument, as JSON."""

    framework: str = "ddp"  # A name from train.py.
    steps: int = 1 + 6 * PERIOD
    width: int = 512
    blocks: int = 4  # Each has two square layers.
    tokens: int = 4096  # In one rank's batch.
    source: str = "loader"  # Or "generator", or "resident" for a batch that stays on the GPU.
    copied_bytes: int = 0  # Raw input that is copied to the GPU with each batch.
    log_every: int = 1  # Reading the loss makes the host wait for the GPU.
    accumulate: int = 1
    half_gradients: bool = False
    bucket_megabytes: float = 1.0
    microbatches: int = 4
    busiest_expert_share: float = 0.65
