"""Writes made-up traces of GPU jobs, in the profiler's format. Times are in milliseconds."""

import json
from dataclasses import dataclass

START = 1_700_000_000
SINCE_BASE = 4_000_000  # Seconds from a trace's base time, which changes every three months.
GEMM = "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x64>(cutlass_80_simt_sgemm::Params)"
LAYERS = 10
OLD_CATEGORIES = {
    "cpu_op": "Operator",
    "user_annotation": "Operator",
    "cuda_runtime": "Runtime",
    "kernel": "Kernel",
    "gpu_memcpy": "Memcpy",
}


class Rank:
    """A host that launches work, and a GPU that runs it in order."""

    def __init__(self, rank):
        self.rank, self.events = rank, []
        self.host = self.gpu = 0.0
        self._launches = 0

    def add(self, category, name, start, end, on_gpu=False, thread=1, **args):
        pid = self.rank % 8 if on_gpu else 1000 + self.rank
        times = {
            "ts": round(SINCE_BASE * 1e6 + start * 1e3, 3),
            "dur": round((end - start) * 1e3, 3),
        }
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": thread}
        self.events.append(event | times | {"args": args})

    def spend(self, name, length, category="user_annotation"):
        self.add(category, name, self.host, self.host + length)
        self.host += length

    def launch(self, operator, cost, thread=1):
        self._launches += 1
        self.add("cpu_op", operator, self.host, self.host + cost, thread=thread)
        call = self.host + cost * 0.9, self.host + cost * 0.99
        self.add(
            "cuda_runtime", "cudaLaunchKernel", *call, False, thread, correlation=self._launches
        )
        self.host += cost
        return self._launches

    def run(self, operator, kernel, length, cost, thread=1, category="kernel"):
        number = self.launch(operator, cost, thread)
        start = max(self.host, self.gpu)
        self.gpu = start + length
        self.add(category, kernel, start, self.gpu, True, 7, correlation=number)

    def synchronize(self):
        end = max(self.host, self.gpu) + 0.001
        self.add("cpu_op", "aten::item", self.host, end)
        self.add("cuda_runtime", "cudaStreamSynchronize", self.host, end)
        self.host = end


@dataclass(frozen=True)
class Job:
    """Data-parallel training. A figure is a number, or a function of the step and the rank."""

    ranks: int = 1
    steps: int = 12
    first: int = 5
    fetch: object = 0.0
    workers: bool | None = False  # None for a job with no DataLoader.
    copy: object = 0.0
    compute: object = 100.0  # Half in each pass.
    launch: float = 0.01  # The host's time for each of 20 kernels.
    python: object = 0.0  # Between steps.
    transfer: float = 0.0
    hidden: bool = False  # The all-reduce starts in the middle of the backward pass.
    elements: int = 25_000_000
    synchronizes: bool = True
    marks_steps: bool = True
    start: float = START

    def traces(self, **header):
        ranks = [Rank(rank) for rank in range(self.ranks)]
        for step in range(self.first, self.first + self.steps):
            self._step(step, ranks)
        return [self._trace(rank, header) for rank in ranks]

    def _step(self, step, ranks):
        def value(figure, rank):
            return figure(step, rank.rank) if callable(figure) else figure

        began, arrivals = [rank.host for rank in ranks], []
        for rank in ranks:
            if length := value(self.python, rank):
                rank.spend("train.py(40): write_logs", length, "python_function")
            if self.workers is not None:
                kind = "MultiProcessing" if self.workers else "SingleProcess"
                name = f"enumerate(DataLoader)#_{kind}DataLoaderIter.__next__"
                rank.spend(name, value(self.fetch, rank))
            if length := value(self.copy, rank):
                name = "Memcpy HtoD (Pageable -> Device)"
                rank.run("aten::copy_", name, length, self.launch, category="gpu_memcpy")
            each, forward = value(self.compute, rank) / 2 / LAYERS, rank.host
            for _ in range(LAYERS):
                rank.run("aten::mm", GEMM, each, self.launch)
            if self.ranks > 1:
                rank.add("user_annotation", "DistributedDataParallel.forward", forward, rank.host)
            for _ in range(LAYERS):
                rank.run(
                    "autograd::engine::evaluate_function: MmBackward0", GEMM, each, self.launch, 2
                )
            arrivals.append(rank.gpu - self.hidden * each * LAYERS / 2)
        for rank, arrival, start in zip(ranks, arrivals, began, strict=True):
            if self.ranks > 1:
                self._all_reduce(rank, arrival, max(arrivals) + self.transfer)
            update = rank.host
            rank.run("aten::_foreach_add_", "multi_tensor_apply_kernel", 0.001, 0.001)
            rank.add("user_annotation", "Optimizer.step#SGD.step", update, rank.host)
            if self.synchronizes:
                rank.synchronize()
            if self.marks_steps:
                rank.add("user_annotation", f"ProfilerStep#{step}", start, rank.host)

    def _all_reduce(self, rank, start, end):
        stated = {"Collective name": "allreduce", "dtype": "Float", "Group size": self.ranks}
        stated |= {"In msg nelems": self.elements, "Out msg nelems": self.elements}
        number = rank.launch("c10d::allreduce_", 0.001, 2)
        name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
        rank.add("kernel", name, start, end, True, 20, correlation=number, **stated)
        rank.gpu = max(rank.gpu, end)

    def _trace(self, rank, header):
        trace = {
            "schemaVersion": 1,
            "deviceProperties": [{"id": n, "name": "G1"} for n in range(8)],
        }
        if self.ranks > 1:
            trace["distributedInfo"] = {
                "backend": "nccl",
                "rank": rank.rank,
                "world_size": self.ranks,
            }
        own = {key: value(rank.rank) if callable(value) else value for key, value in header.items()}
        base = {"baseTimeNanoseconds": int((self.start - SINCE_BASE) * 1e9)}
        return trace | own | {"traceEvents": rank.events} | base


def as_of_2021(trace):
    """Rewrites a trace as PyTorch 1.8 spelt it: other categories, named threads, no header."""
    origin = trace["baseTimeNanoseconds"] / 1e3
    events = [
        event
        | {
            "cat": OLD_CATEGORIES[event["cat"]],
            "tid": f"stream {event['tid']}" if event["pid"] < 8 else str(event["tid"]),
            "ts": event["ts"] + origin,
        }
        for event in trace["traceEvents"]
    ]
    return {"schemaVersion": 1, "traceEvents": events}


def as_on_amd(trace):
    """Rewrites a trace as ROCm spells it, where only the host's call tells the collective."""
    text = (
        json.dumps(trace).replace('"cudaLaunch', '"hipLaunch').replace('"cudaStream', '"hipStream')
    )
    trace, calls = json.loads(text), []
    for event in trace["traceEvents"]:
        if event["name"].startswith("nccl"):
            elements = event["args"]["In msg nelems"]
            event["name"] = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"
            event["args"] = {"correlation": event["args"]["correlation"]}
        elif event["name"] == "c10d::allreduce_":
            calls.append(event)
    for call in calls:
        shape = {"Input Dims": [[elements]], "Input type": ["float"]}
        trace["traceEvents"].append(
            call | {"cat": "user_annotation", "name": "nccl:all_reduce", "args": shape}
        )
    return trace
