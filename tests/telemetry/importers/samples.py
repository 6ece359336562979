"""Made-up files in each format. Every job takes 0.5 s a step, and starts at START in UTC."""

import json
import struct
from datetime import UTC, datetime

from telemetry.importers.events import checksum

START = datetime(2024, 3, 5, 12, tzinfo=UTC).timestamp()
STEP = 0.5
TENS = range(10, 110, 10)


def at(seconds, form="%Y-%m-%d %H:%M:%S,%f"):
    return datetime.fromtimestamp(START + seconds, UTC).strftime(form)


def loss(step):
    return round(10 / (step + 5), 4)


def lines(*parts):
    return "".join(f"{line}\n" for part in parts for line in part)


def openseq2seq(steps=range(0, 110, 10), seconds=STEP):
    head = [
        "*** Starting training from scratch",
        "{'batch_size_per_gpu': 256,\n 'dtype': 'mixed',\n 'max_steps': 3000,\n 'num_gpus': 1,",
        " 'print_loss_steps': 10,\n*** Evaluation config:\n{'batch_size_per_gpu': 16,",
        *(f"*** Building graph in Horovod rank: {rank}" for rank in range(4)),
        "*** Total trainable parameters: 60000000",
        *(f"gpu{n // 2}:7:9 [{n % 2}] NCCL INFO rank {n} nranks 4" for n in range(4)),
        f"{at(0, '%Y-%m-%d %H:%M:%S.%f')}: I tensorflow/core/a.cc:1] Shuffle buffer filled.",
    ]
    body = (
        f"*** Global step {n}: ***     Train loss: {loss(n)} \ntime per step = 0:00:{seconds:.3f}"
        for n in steps
    )
    return lines(head, body, ["***     Validation loss: 2.5000 ", "***     Eval BLUE score: 0.2"])


def hugectr(form="[HCTR][%H:%M:%S.%f][INFO][RK0][main]:"):
    def line(n):
        late = 3 * (n >= 60)
        said = f"Iter: {n} Time(10 iters): {5 + 3 * (n == 60)}s Loss: {loss(n)} lr:0.004"
        test = f"{at(28, form)} Evaluation, AUC: 0.79\n{at(28, form)} Eval Time for 4 iters: 3.0s\n"
        return f"{test * (n == 60)}{at(n * STEP + late, form)} {said}"

    return lines(map(line, TENS))


def caffe(rate="", worker=""):
    def line(seconds, text):
        return f"{at(seconds, 'I%m%d %H:%M:%S.%f')} 77 solver.cpp:228] {text}"

    found = [line(-4, "Initializing solver from parameters: "), "max_iter: 100"]
    for n in range(0, 110, 10):
        time = n * STEP + 0.25 + 3 * (n >= 50)
        if n == 50:
            found.append(line(time - 3, "Iteration 50, Testing net (#0)"))
            found.append(line(time, "    Test net output #0: accuracy = 0.8"))
        found.append(line(time, f"Iteration {n}{rate}, loss = {loss(n)}{worker}"))
        found.append(line(time, f"Iteration {n}, lr = 0.1"))
    return lines(found)


def estimator():
    return lines(f"INFO:tensorflow:loss = {loss(n)}, step = {n} (5.000 sec)" for n in TENS)


def megatron(steps=TENS, unit="(ms): 500.0", prefix="", late=0):
    head = [
        "using world size: 16, data-parallel size: 16",
        "  global_batch_size ............................... 64",
        "  seq_length ...................................... 2048",
        "  grad_reduce_in_bf16 ............................. True",
        " > number of parameters on (tensor, pipeline) model parallel rank (0, 0): 7000000",
    ]
    body = (
        f"{at(n * STEP + late, prefix)} iteration {n:8}/     500 | consumed samples: {64 * n} | "
        f"elapsed time per iteration {unit} | learning rate: 1.0E-04 | lm loss: {loss(n):E} | "
        "loss scale: 1.0 |"
        for n in steps
    )
    return lines(head, body)


def deepspeed():
    return lines(
        f"[{at(n * STEP)}] [INFO] [logging.py:96:log_dist] [Rank 0] step={n}, skipped=0, lr=[1e-05]"
        f"\n[{at(n * STEP)}] [INFO] [timer.py:199:stop] epoch=0/micro_step={n % 30}/global_step={n}"
        ", RunningAvgSamplesPerSec=900.1"
        for n in TENS
    )


def torchtitan():
    def line(seconds, text):
        return f"[rank0]:[titan] {at(seconds)} - root - INFO - {text}"

    head = [
        line(-9, "Building 2-D device mesh with ['dp_replicate', 'dp_shard'], [2, 4]"),
        line(-8, "\x1b[34mModel llama3 \x1b[31msize: 75,516,672 total parameters\x1b[39m"),
        line(0, "Training starts at step 1"),
    ]
    said = "\x1b[31mstep: {:2}  \x1b[32mloss: {:7}  \x1b[38;2;54;234;195mmemory: 2.1GiB  tps: 7,000"
    return lines(head, (line(n * STEP, said.format(n, loss(n))) for n in TENS))


def bar(total, name="", each=STEP, postfix="", steps=None, late=0):
    def frame(n):
        minutes, seconds = divmod(int(n * each + late), 60)
        rate = "?it/s" if not n else f"{1 / each:5.2f}it/s" if each < 1 else f"{each:5.2f}s/it"
        clock = f"{minutes:02}:{seconds:02}<00:09"
        return f"\r{name}{100 * n // total:3}%|█▌  | {n}/{total} [{clock}, {rate}{postfix}]"

    return "".join(map(frame, range(total + 1) if steps is None else steps))


def epochs_of_bars():
    return bar(900, "Loading shards: ") + "".join(
        bar(50, f"Epoch {epoch}: ", postfix=", loss=0.5") + "\n" + bar(200, each=0.02) + "\n"
        for epoch in (1, 2)
    )


def trainer_dict(step):
    return str({"loss": loss(step), "learning_rate": 1e-5, "epoch": step / 50})


def hugging_face():
    result = {"eval_loss": 0.4, "eval_accuracy": 0.8, "eval_runtime": 60.0, "epoch": 1.0}
    return (
        f"{bar(100, steps=range(51))}{trainer_dict(50)}\n{bar(600, each=0.1)}\x1b[A{result}\n"
        f"{bar(100, steps=range(51, 101), late=60)}{trainer_dict(100)}\n"
    )


def hugging_face_without_bar():
    summary = {"train_runtime": 50.0, "train_steps_per_second": 2.0, "epoch": 2.0}
    return lines(map(trainer_dict, TENS), [summary])


def keras(last="20/20 [==============================] - 10s 500ms/step", frames=""):
    epochs = (
        f"Epoch {n}/5\n{frames}{last} - loss: {1 / n:.4f} - val_loss: 0.9" for n in range(1, 6)
    )
    return lines(epochs, [f"{last} - loss: 7.0"])


def keras_by_samples():
    frames = "".join(f"\b\b\r{n}/640 [=>....] - ETA: 3s - loss: 0.5" for n in range(32, 640, 32))
    return keras("\r640/640 [======] - 10s 16ms/step", frames)


def imagenet(first=0):
    """Only every fifth step waits for data, and none of those is printed."""

    def epoch(e):
        for i in range(first + 4, 50 + first, 5):
            yield (
                f"Epoch: [{e}][{i:2}/50]\tTime  0.100 ( 0.500)\tData  0.000 ( 0.400)\t"
                f"Loss {loss(i):.4e} (1.0e+00)\tAcc@1  10.00 (  9.00)"
            )
        yield "Test: [ 1/10]\tTime  0.300 ( 0.300)\tLoss 2.0e+00 (2.0e+00)"
        yield " *   Acc@1 42.1 Acc@5 68.8"

    return lines(["=> creating model 'resnet18'"], epoch(0), epoch(1))


def table():
    rows = (f"{n * 20},{at(n * STEP * 20, '%Y-%m-%d %H:%M:%S')},0.125,{loss(n)}" for n in TENS)
    return lines(["step,timestamp,data_time,loss"], rows)


def json_lines():
    return lines(json.dumps({"step": n, "time": START + n * STEP, "loss": loss(n)}) for n in TENS)


STEPS = {
    "OpenSeq2Seq": openseq2seq(),
    "HugeCTR": hugectr(),
    "HugeCTR 2": hugectr("[%dd%Hh%Mm%Ss][HUGECTR][INFO]:"),
    "HugeCTR 3": hugectr("[HUGECTR][%H:%M:%S][INFO][RANK0]:"),
    "Caffe": caffe(),
    "Caffe with rates": caffe(" (2 iter/s, 5s/10 iters)"),
    "Caffe on GeePS": caffe(worker=" worker3"),
    "TensorFlow Estimator": estimator(),
    "Megatron": megatron(prefix="9: [default3]: [%Y-%m-%d %H:%M:%S.%f]"),
    "Megatron in seconds": megatron(unit="(s): 0.50"),
    "DeepSpeed": deepspeed(),
    "DeepSpeed pipeline": lines(f"steps: {n} loss: 1.5 iter time (s): 0.500 samples" for n in TENS),
    "torchtitan": torchtitan(),
    "tqdm": epochs_of_bars(),
    "Hugging Face Trainer": hugging_face(),
    "Hugging Face Trainer without a bar": hugging_face_without_bar(),
    "Keras": keras(),
    "Keras quiet": keras("20/20 - 10s"),
    "Keras 3": keras("\x1b[1m20/20\x1b[0m \x1b[32m━━━━\x1b[0m \x1b[1m10s\x1b[0m 500ms/step"),
    "Keras by samples": keras_by_samples(),
    "PyTorch ImageNet example": imagenet(first=1),
    "JSON Lines": json_lines(),
}


def nmon(host="gpu1", late=0, samples=60):
    head = [
        f"AAA,host,{host}\nAAA,interval,1",
        f"CPU_ALL,CPU Total {host},User%,Sys%,Wait%,Idle%,Steal%,Busy,CPUs",
        "NET,Network I/O,lo-read-KB/s,eth0-read-KB/s,docker0-read-KB/s,lo-write-KB/s,"
        "eth0-write-KB/s,docker0-write-KB/s,",
        "DISKREAD,Disk Read KB/s,sda,sda1,dm-0\nGPU_UTIL,GPU Utilization Percent,GPU1,GPU2",
    ]
    body = (
        f"ZZZZ,T{n:04},{at(n - 5 + late, '%H:%M:%S,%d-%b-%Y').upper()}\n"
        f"CPU_ALL,T{n:04},20.0,5.0,1.0,74.0,0.0,,8\n"
        f"NET,T{n:04},900000.0,12000.0,12000.0,900000.0,11000.0,11000.0,\n"
        f"DISKREAD,T{n:04},4.0,4.0,4.0\nGPU_UTIL,T{n:04},100,50"
        for n in range(1, samples + 1)
    )
    return lines(head, body)


def gpu_rows(row):
    return [row(n, gpu, 100 - 50 * gpu) for n in range(60) for gpu in (0, 1)]


def smi_csv(index=True):
    def row(n, gpu, busy):
        time = at(n + gpu / 200, "%Y/%m/%d %H:%M:%S.%f")[:-3]
        return f"{time}, {f'{gpu}, ' * index}Tesla T4, {busy} %, 1024 MiB, [N/A]"

    names = "name, utilization.gpu [%], memory.used [MiB], power.draw [W]"
    return lines([f"timestamp, {'index, ' * index}{names}"], gpu_rows(row))


def smi_dmon(has_time=True):
    def row(n, gpu, busy):
        return f"{at(n, ' %Y%m%d   %H:%M:%S') * has_time}    {gpu}   70   52    -  {busy}   7"

    head = f"#{'Date       Time       ' * has_time} gpu   pwr gtemp mtemp    sm   mem"
    return lines([head, "# Idx     W     C     C     %     %"], gpu_rows(row))


def smi_table(gpu_line="Tesla K80           Off  | 0000:0{}:00.0     Off", fan="N/A"):
    def row(n, gpu, busy):
        head = f"{at(n, '%a %b %e %H:%M:%S %Y')}   \n+------+\n| NVIDIA-SMI 367.48   Driver |\n"
        return (
            f"{head * (not gpu)}|   {gpu}  {gpu_line.format(gpu)} |                    0 |\n"
            f"| {fan}   53C    P0    75W / 149W | 1024MiB / 11439MiB |    {busy:3}%      Default |"
        )

    return lines(gpu_rows(row))


COUNTERS = {
    "nmon": nmon(),
    "nvidia-smi CSV": smi_csv(),
    "nvidia-smi CSV with no index": smi_csv(index=False),
    "nvidia-smi dmon": smi_dmon(),
    "nvidia-smi tables": smi_table(),
    "nvidia-smi tables, newer": smi_table(
        "NVIDIA RTX A6000   On  |   00000000:4{}:00.0 Off", "30%"
    ),
}


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def event(seconds, step, tag, value, is_tensor=False):
    number = struct.pack("<f", value)
    held = field(8, b"\x08\x01" + field(4, number)) if is_tensor else b"\x15" + number
    return event_with(seconds, step, tag, held)


def event_with(seconds, step, tag, held):
    record = b"\x09" + struct.pack("<d", START + seconds)
    record += bytes([0x10, step & 0x7F | 0x80, step >> 7])
    record += field(5, field(1, field(1, tag.encode()) + held))
    return framed(record)


def framed(record):
    return frame(len(record)) + record + struct.pack("<I", checksum(record))


def frame(length):
    return struct.pack("<QI", length, checksum(struct.pack("<Q", length)))


def events(steps=TENS, late=0, is_tensor=False):
    return b"".join(event(n * STEP + late, n, "loss", loss(n), is_tensor) for n in steps)
