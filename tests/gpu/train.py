"""One job for each check. Usage: train.py KIND [DEVICE]. It prints what it measured, as JSON."""

import json
import sys
import time
from contextlib import nullcontext

import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader

STEPS, WARM_UP = 60, 10
KIND, DEVICE = sys.argv[1], (sys.argv[2:] or ["cuda"])[0]
# Width, layers and rows. Wide layers keep any card busy, and many tiny ones starve it.
WIDTH, LAYERS, ROWS = (
    (8, 300, 8) if KIND in ("host", "loader") or DEVICE == "cpu" else (4096, 6, 8192)
)


def slowly(rows):
    time.sleep(0.5)
    return rows


def batches(count):
    return DataLoader(range(count), collate_fn=slowly if KIND == "loader" else list)


def step():
    optimizer.zero_grad()
    loss = model(inputs).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


def replayed():
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()
    wait()
    started = time.perf_counter()
    for _ in range(STEPS):
        graph.replay()
    return {"loss": loss.item(), "step_seconds": (time.perf_counter() - started) / STEPS}


def trained():
    for _ in batches(WARM_UP):
        step()
    wait()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA][: 1 + (DEVICE == "cuda")]
    with profile(activities=activities) if KIND == "profiled" else nullcontext() as profiler:
        started = time.perf_counter()
        for _ in batches(STEPS):
            loss = step()
        wait()
        seconds = (time.perf_counter() - started) / STEPS
    found = {"loss": loss.item(), "step_seconds": seconds}
    if profiler:
        events = profiler.events()
        found["waits"] = sum("Synchronize" in event.name for event in events)
        for phase, name in (("all", ""), ("optimizer", "Optimizer.step")):
            outermost = (e for e in events if e.cpu_parent is None and e.name.startswith(name))
            on_host = (e for e in outermost if e.device_type == torch.autograd.DeviceType.CPU)
            found[phase] = sum(event.device_time_total for event in on_host) / 1e6 / STEPS
    return found


torch.manual_seed(0)
wait = torch.cuda.synchronize if DEVICE == "cuda" else torch.cpu.synchronize
model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))).to(DEVICE)
inputs = torch.randn(ROWS, WIDTH, device=DEVICE)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, capturable=KIND == "graph")
if KIND == "compiled":
    model = torch.compile(model, fullgraph=True)
print(json.dumps(replayed() if KIND == "graph" else trained()))
