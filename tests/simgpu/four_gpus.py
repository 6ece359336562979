"""`four_gpus.py FOLDER NODE` runs two of four ranks for test_device.py. Each writes FOLDER/RANK."""

import json
import multiprocessing
import sys
from pathlib import Path

import torch
import torch.distributed as dist

RANKS = 4
GPUS = 2
LARGE_BYTES = 20_000_000


def on_gpu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).cuda()


def reductions(rank):
    def all_reduce(operation, dtype):
        value = on_gpu([rank + 1], dtype)
        dist.all_reduce(value, operation)
        return value.item()

    scattered = on_gpu([0])
    dist.reduce_scatter_tensor(scattered, on_gpu([rank + 10 * other for other in range(RANKS)]))
    rooted = on_gpu([rank + 1])
    dist.reduce(rooted, dst=2)
    return {
        "sum": all_reduce(dist.ReduceOp.SUM, torch.int64),
        "avg": all_reduce(dist.ReduceOp.AVG, torch.bfloat16),
        "max": all_reduce(dist.ReduceOp.MAX, torch.float16),
        "min": all_reduce(dist.ReduceOp.MIN, torch.uint8),
        "product": all_reduce(dist.ReduceOp.PRODUCT, torch.float64),
        "premul": all_reduce(dist._make_nccl_premul_sum(0.5), torch.float32),
        "scattered": scattered.item(),
        "rooted": rooted.item(),
    }


def exchanges(rank):
    gathered = on_gpu([0] * RANKS)
    dist.all_gather_into_tensor(gathered, on_gpu([rank]))
    broadcast = on_gpu([rank])
    dist.broadcast(broadcast, src=3)
    # Every rank sends r values to rank r.
    uneven = on_gpu([0] * (rank * RANKS))
    sent = on_gpu([rank] * sum(range(RANKS)))
    dist.all_to_all_single(uneven, sent, [rank] * RANKS, list(range(RANKS)))
    passed = on_gpu([0])
    ring = [
        dist.P2POp(dist.isend, on_gpu([rank]), (rank + 1) % RANKS),
        dist.P2POp(dist.irecv, passed, (rank - 1) % RANKS),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    return {
        "gathered": gathered.tolist(),
        "broadcast": broadcast.item(),
        "uneven": uneven.tolist(),
        "passed": passed.item(),
    }


def all_reduce_seconds(group):
    tensor = torch.empty(LARGE_BYTES, dtype=torch.uint8, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    dist.all_reduce(tensor, group=group)  # Brings the ranks together.
    start.record()
    dist.all_reduce(tensor, group=group)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def run(folder, node, gpu):
    rank = node * GPUS + gpu
    torch.cuda.set_device(gpu)
    device = torch.device("cuda", gpu)
    store = f"file://{folder}/store"
    dist.init_process_group("nccl", store, rank=rank, world_size=RANKS, device_id=device)
    local = dist.split_group(split_ranks=[[0, 1], [2, 3]])
    local_sum = on_gpu([rank])
    dist.all_reduce(local_sum, group=local)
    seen = {
        "uuid": f"GPU-{torch.cuda.get_device_properties(gpu).uuid}",
        "reductions": reductions(rank),
        "exchanges": exchanges(rank),
        "local_sum": local_sum.item(),
        "local_seconds": all_reduce_seconds(local),
        "world_seconds": all_reduce_seconds(None),
    }
    Path(folder, str(rank)).write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")  # PyTorch is then imported once.
    folder, node = sys.argv[1], int(sys.argv[2])
    ranks = [fork.Process(target=run, args=(folder, node, gpu)) for gpu in range(GPUS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    sys.exit(any(rank.exitcode for rank in ranks))
