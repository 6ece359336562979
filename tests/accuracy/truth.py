"""What relieving each resource of a job really gained."""

import json
from dataclasses import asdict, dataclass

import numpy as np

UNCHANGED = "unchanged"
RELIEFS = {"network": "network=2x", "io": "io=2x", "compute": "compute=2x"}
FILE = "truth.json"


@dataclass(frozen=True)
class Truth:
    """`trials` has the job's own mean steps: as recorded, unchanged, and after each change."""

    trials: dict
    causes: dict  # By verdict.
    framework: str
    steps_taken: int | None = None  # While recorded, by the framework's own count.
    gradient_bytes: int | None = None

    @classmethod
    def read(cls, folder):
        return cls(**json.loads((folder / FILE).read_text()))

    def write(self, folder):
        (folder / FILE).write_text(json.dumps(asdict(self)))

    @property
    def steps(self):
        return {name: float(np.mean(each)) for name, each in self.trials.items()}

    @property
    def changes(self):
        return [name for name in self.trials if "=" in name]

    @property
    def noise(self):
        """Between the recorded steps and an identical rerun."""
        return abs(self.steps[UNCHANGED] / self.steps["recorded"] - 1)

    @property
    def base_seconds(self):
        return float(np.mean(self.trials["recorded"] + self.trials[UNCHANGED]))

    @property
    def gains(self):
        """By verdict, the share of the step that its relief saved."""
        base = self.base_seconds
        return {name: 1 - self.steps.get(text, base) / base for name, text in RELIEFS.items()}

    def classes(self, usual_noise=0.0):
        """The resource whose relief gained most, then any that tied with it."""
        gains = self.gains
        ranked = sorted(gains, key=gains.get, reverse=True)
        repeats = [np.ptp(self.trials.get(text, [0])) for text in (*RELIEFS.values(), UNCHANGED)]
        noise = max(np.sqrt(np.mean(np.square(repeats))) / self.base_seconds, usual_noise)
        return [name for name in ranked if gains[ranked[0]] - gains[name] <= noise]

    def regret(self, verdict):
        """The share of the step lost by relieving this, not the best. No verdict gains nothing."""
        return max(self.gains.values()) - self.gains.get(verdict, 0.0)
