"""How often `compare --fail-if-slower 10%` fails identical runs, and misses a slowdown of 25%.

    python -m tests.accuracy.gate [ROUNDS]

Each round records a PyTorch job twice as it is, and once with a quarter more arithmetic.
"""

import json
import os
import statistics
import sys
import tempfile

from tests.commands import telemetry

JOB = """
import sys, torch
torch.set_num_threads(1)
layer = torch.nn.Linear(512, 512)
optimizer = torch.optim.SGD(layer.parameters(), 1e-4)
samples = torch.randn(64, 512).repeat(150, 1)
for batch in torch.utils.data.DataLoader(samples, batch_size=64):
    for _ in range(int(sys.argv[1])):
        batch = layer(batch).tanh()
    batch.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
LAYERS = {"base": 20, "same": 20, "slower": 25}


def gate(*run_ids):
    answer = telemetry("compare", *run_ids, "--fail-if-slower", "10%", "--json")
    assert answer.returncode in (0, 3), answer.stderr
    return answer.returncode == 3, 1 / json.loads(answer.stdout)["speed"]["speedup"] - 1


def main(rounds):
    for number in range(rounds):
        for name, layers in LAYERS.items():
            job = (sys.executable, "-c", JOB, layers)
            telemetry("run", "--run-id", f"{name}-{number}", "--", *job).check_returncode()
    for count in (1, 3):
        for name in ("same", "slower"):
            results = [
                gate(*(f"base-{(number - n) % rounds}" for n in range(count)), f"{name}-{number}")
                for number in range(rounds)
            ]
            failed, slowdowns = zip(*results, strict=True)
            print(
                f"{count} baseline(s), {name}: failed {sum(failed)} of {rounds}; slower by "
                f"{statistics.median(slowdowns):.0%} ({min(slowdowns):.0%} to {max(slowdowns):.0%})"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("TELEMETRY_HOME", home)
        main(int(sys.argv[1]) if sys.argv[1:] else 20)
