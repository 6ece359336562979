"""Exercises one simulated GPU for test_device.py, and prints what it saw as JSON.

It prints `change` and reads a line when the GPU's speed is to be doubled.
"""

import ctypes
import json
import os
import time

import torch

SIZE = 1000  # A product of two such matrices is 2 GFLOP.
COPIED_BYTES = 50_000_000

os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
matrix = torch.empty(SIZE, SIZE, device="cuda")


def multiply(times=1):
    for _ in range(times):
        matrix @ matrix


def mark():
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def device_seconds(work):
    multiply(20)  # Keeps the GPU busy while the host launches the rest.
    start = mark()
    work()
    end = mark()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def host_seconds(work):
    torch.cuda.synchronize()
    start = time.monotonic()
    work()
    return time.monotonic() - start


def products():
    half = matrix.bfloat16()
    layer = torch.nn.Linear(SIZE, SIZE, device="cuda", dtype=torch.float16)
    batch = half.expand(3, SIZE, SIZE)
    works = {
        "mm": multiply,
        "linear": lambda: layer(matrix.half()),
        "bmm": lambda: torch.bmm(batch, batch),
    }
    for work in works.values():
        work()
    return {name: device_seconds(work) for name, work in works.items()}


def overlap(timing):
    side = torch.cuda.Stream()

    def work():
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            multiply(2)
        torch.cuda.Event(enable_timing=timing).record()
        multiply(2)
        torch.cuda.current_stream().wait_stream(side)

    return device_seconds(work)


def copies():
    target = torch.empty(COPIED_BYTES, dtype=torch.uint8, device="cuda")
    pageable = torch.empty(COPIED_BYTES, dtype=torch.uint8)
    pinned = torch.empty(COPIED_BYTES, dtype=torch.uint8, pin_memory=True)
    return {
        "values": torch.tensor([1, 2, 3]).cuda().clone().tolist(),
        "is_pinned": [pageable.is_pinned(), pinned.is_pinned()],
        "pageable_host": host_seconds(lambda: target.copy_(pageable, non_blocking=True)),
        "pinned_host": host_seconds(lambda: target.copy_(pinned, non_blocking=True)),
        "pinned_device": device_seconds(lambda: target.copy_(pinned, non_blocking=True)),
    }


def launches_behind_long_work(count):
    small = torch.empty(1, device="cuda")

    def work():
        multiply(30)
        for _ in range(count):
            small.add_(1)

    return host_seconds(work)


def counts():
    library = ctypes.CDLL(None)
    before = library.simgpu_timing_events(), library.simgpu_synchronizations()
    torch.cuda.Event().record()
    mark().synchronize()
    return library.simgpu_timing_events() - before[0], library.simgpu_synchronizations() - before[1]


def replays():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        multiply(4)
    before = device_seconds(graph.replay)
    print("change", flush=True)
    input()
    return before, device_seconds(graph.replay)


def query_in_capture(mode):
    event = mark()
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode=mode):
            multiply()
            event.query()
    except RuntimeError as error:
        return str(error)
    return None


seen = {
    "products": products(),
    "overlap": {"plain": overlap(timing=False), "timing": overlap(timing=True)},
    "copies": copies(),
    "launches": {"few": launches_behind_long_work(100), "many": launches_behind_long_work(1100)},
    "counts": counts(),
    "replays": replays(),
    "query_in_capture": {mode: query_in_capture(mode) for mode in ("relaxed", "global")},
}
print(json.dumps(seen))
