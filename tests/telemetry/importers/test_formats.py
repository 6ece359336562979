import gzip
import io
import re
import struct
from contextlib import redirect_stderr

import pytest
import tqdm.std

from collectors import metrics
from telemetry.importers.events import checksum, scalars
from tests.telemetry.importers import samples
from tests.telemetry.importers.samples import COUNTERS, STEP, STEPS, TENS, lines


def curves(run):
    return {curve.name: (curve.kind, curve.is_evaluation) for curve in run.curves}


@pytest.mark.parametrize("name", STEPS)
def test_each_format_is_recognized_and_gives_the_step_time(user, name):
    assert name.startswith(user.imports(STEPS[name])["format"])
    found = user.ask("diagnose", "job")
    assert found["step_seconds"]["mean"] == pytest.approx(STEP, rel=0.03)
    assert found["steps"]["last"] == 100
    assert found["verdict"] == ("io" if "ImageNet" in name else "inconclusive")


@pytest.mark.parametrize("name", ["OpenSeq2Seq", "Caffe", "Megatron", "DeepSpeed", "Keras 3"])
def test_prefixes_colours_packing_and_repeats_change_nothing(user, name):
    clean = user.imports(STEPS[name], run_id="clean")["steps"]
    text = "".join(
        f"[1,{rank}]<stdout>:\x1b[32m{line}\x1b[0m\r\n"
        for line in STEPS[name].splitlines()
        for rank in (0, 1)
    )
    found = user.imports(gzip.compress(text.encode("utf-16")))["steps"]
    assert found["records"] - found["repeats"] == clean["records"]
    for key in ("first_step", "last_step", "median_step_seconds", "attempts"):
        assert found[key] == clean[key]


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("HugeCTR", 3), ("Caffe", 3), ("Hugging Face Trainer", 60), ("tqdm", 4), ("PyTorch", 3)],
)
def test_evaluation_is_kept_apart(user, name, seconds):
    user.imports(next(text for key, text in STEPS.items() if key.startswith(name)))
    assert user.ask("diagnose", "job")["outside_steps"]["evaluation_seconds"] == pytest.approx(
        seconds
    )


def test_facts_and_curves_come_from_the_log_but_no_width_from_mixed_precision(user):
    user.imports(STEPS["OpenSeq2Seq"])
    run = user.run()
    sizes = {"parameters": 60_000_000, "nodes": 2, "gpus": 4, "samples_per_step": 1024}
    assert run.given.stated == sizes | {"strategy": "all-reduce", "planned_steps": 3000}
    assert run.given.from_log == set(run.given.stated)
    assert curves(run) == {
        "Train loss": ("loss", False),
        "Validation loss": ("loss", True),
        "Eval BLUE score": ("score", True),
    }
    assert run.curves[0].values.tolist() == [samples.loss(n) for n in run.curves[0].steps]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("Megatron", {"gradient_bits": 16, "tokens_per_step": 131072, "parameters": 7_000_000}),
        ("torchtitan", {"gpus": 8, "strategy": "sharded", "parameters": 75_516_672}),
        ("Caffe on GeePS", {"strategy": "parameter-server"}),
        ("Keras by samples", {"samples_per_step": 32, "planned_steps": 100}),
    ],
)
def test_stated_facts(user, name, facts):
    user.imports(STEPS[name])
    assert facts.items() <= user.run().given.stated.items()


def test_checkpoints_that_megatron_times_can_bound_the_run(user):
    saved = "    save-checkpoint ................................: (19000.00, 20000.00)\n"
    user.imports(samples.megatron().replace("loss scale: 1.0 |\n", f"loss scale: 1.0 |\n{saved}"))
    found = user.ask("diagnose", "job")
    assert (found["verdict"], found["cause"]) == ("io", "checkpoint")
    assert found["step_seconds"]["mean"] == pytest.approx(2.5)


def test_a_wait_that_no_printed_step_shows_is_found_in_the_means(user):
    user.imports(samples.imagenet())
    assert user.ask("diagnose", "job")["shares"]["io"] == pytest.approx(0.8, abs=0.01)


def test_real_tqdm_with_an_outer_bar_gives_the_inner_steps(user, monkeypatch):
    now, output = [1e9], io.StringIO()
    monkeypatch.setattr(tqdm.std, "time", lambda: now[0])
    with redirect_stderr(output):
        for _ in tqdm.tqdm(range(3), "Epochs"):
            for step in (inner := tqdm.tqdm(range(40), unit="batch", leave=False)):
                now[0] += 2.0
                inner.set_postfix(loss=1 / (step + 1))
            for _ in tqdm.tqdm(range(100), "Validating", leave=False):
                now[0] += 0.25
    assert user.imports(output.getvalue())["steps"]["last_step"] == 120
    found = user.ask("diagnose", "job")
    assert found["step_seconds"]["mean"] == pytest.approx(2.0, rel=0.03)
    assert found["outside_steps"]["evaluation_seconds"] == pytest.approx(50, abs=2)


def test_keras_within_its_first_epoch_is_timed_by_the_eta(user):
    frames = (f"\r{n}/900 [=>..] - ETA: {(900 - n) // 2}s - loss: 0.5" for n in range(1, 101))
    user.imports("Epoch 1/3\n" + "".join(frames))
    assert user.ask("diagnose", "job")["step_seconds"]["mean"] == pytest.approx(STEP, rel=0.02)


def test_epochs_of_unknown_length_are_not_passed_off_as_steps(user):
    found = user.imports("Train on 640 samples\n" + samples.keras("640/640 - 10s"))["steps"]
    assert (found["median_step_seconds"], found["median_epoch_seconds"]) == (None, 10)
    assert user.ask("diagnose", "job")["step_seconds"]["mean"] is None


@pytest.mark.parametrize("prefix", ["", "[%Y-%m-%d %H:%M:%S]"])
def test_a_restart_is_an_attempt_that_keeps_the_earlier_curve(user, prefix):
    again = samples.megatron(range(60, 160, 10), "(ms): 250.0", prefix, late=900)
    assert user.imports(samples.megatron(prefix=prefix) + again)["steps"]["attempts"] == 2
    first, second = (user.ask("diagnose", "job", "--attempt", n) for n in "12")
    assert (first["step_seconds"]["mean"], second["step_seconds"]["mean"]) == (0.5, 0.25)
    assert user.run().curves[0].steps.tolist() == list(range(10, 160, 10))


def test_a_restart_deep_in_a_long_log_brings_its_own_facts(user, monkeypatch):
    monkeypatch.setattr("telemetry.importers.scanner.HEAD", 1)
    chatter = "a warning\n" * 60_000
    user.imports(samples.megatron() + chatter + samples.megatron().replace("... 64", "... 32"))
    assert user.run().given.samples_per_step == 32


def test_a_rank_whose_output_was_held_back_is_no_restart(user):
    chunks = [(0, 1), (1, 1), (0, 21), (1, 21)]
    text = lines(f"{rank}: step {n} in 0.5" for rank, n0 in chunks for n in range(n0, n0 + 20))
    found = user.imports(text, "--pattern", r"step (?P<step>\d+) in (?P<seconds>\S+)")["steps"]
    assert (found["attempts"], found["repeats"], found["last_step"]) == (1, 40, 40)


def test_a_clock_with_no_date_goes_on_past_midnight(user):
    text = lines(f"{samples.at(43_170 + n, '%H:%M:%S')} step {2 * n}" for n in range(60))
    user.imports(text, "--pattern", r"step (?<step>\d+)")
    assert user.run().windows["other"].sum() == 59


def test_steps_that_start_again_in_each_epoch_are_counted_on(user):
    text = lines(f"epoch {e} batch {n}: 500ms" for e in range(4) for n in range(25))
    found = user.imports(text, "--pattern", r"(?P<epoch>\d+) batch (?P<step>\d+): (?P<ms>\d+)")
    assert (found["steps"]["last_step"], found["steps"]["median_step_seconds"]) == (99, STEP)


@pytest.mark.extended
def test_a_long_log_is_joined_into_fewer_windows_with_the_same_total(user):
    user.imports(lines(["step,seconds"], (f"{n},0.5" for n in range(1, 30_002))))
    windows = user.run().windows
    assert len(windows) == pytest.approx(25_000, abs=2)
    assert (windows["steps"].sum(), windows["other"].sum()) == (30_001, 15_000.5)


def european(text):
    text = re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", text.replace(",", ";"))
    return re.sub(r"(?<=;0)\.", ",", re.sub(r"(?m)^(\d)(\d{3});", r"\1.\2;", text))


def quoted(text):
    rows = (line.split(",") for line in text.splitlines())
    return lines(",".join(f'"{int(c):,}"' if c.isdecimal() else f'"{c}"' for c in r) for r in rows)


SAVED = {
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "European": european,
    "quoted": quoted,
    "titled": lambda text: "sep=,\nMy run,,,\n,,,\n" + text.replace("\n", ",,\n,,,\n"),
    "headed": lambda text: text.replace(
        "step,timestamp,data_time", " Step,Timestamp,Data time (s)"
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_csv_as_spreadsheets_save_it_gives_the_same(user, saved):
    clean = user.imports(samples.table(), run_id="clean")
    assert clean["steps"]["median_step_seconds"] == STEP
    assert user.imports(SAVED[saved](samples.table())) == clean
    assert user.run().windows.equals(user.run(run_id="clean").windows)
    assert user.run().curves[0].values.tolist() == list(map(samples.loss, TENS))


@pytest.mark.parametrize(
    "saved",
    [
        SAVED["Windows"],
        lambda text: text.replace("\n", "\r\n\r\n").rstrip().encode("utf-16"),
        lambda text: lines('"' + line.replace('"', '""') + '"' for line in text.splitlines()),
    ],
)
def test_json_lines_as_windows_saves_them_give_the_same(user, saved):
    clean = user.imports(STEPS["JSON Lines"], run_id="clean")
    assert user.imports(saved(STEPS["JSON Lines"])) == clean


@pytest.mark.parametrize(
    ("values", "meaning"),
    [(lambda n: n * STEP, "since the start"), (lambda n: STEP + n % 3 / 1e6, "one step")],
)
def test_a_column_called_time_is_judged_by_its_values_and_that_is_said(user, values, meaning):
    found = user.imports(lines(["iter,time"], (f"{n},{values(n)}" for n in TENS)))
    assert found["steps"]["median_step_seconds"] == pytest.approx(STEP, abs=1e-4)
    assert meaning in found["notes"][0]


def test_columns_can_be_named(user):
    rows = [f"{n},500" for n in TENS]
    for text, names in ((["n,took", *rows], "step=n,step_time_ms=took"), (rows, "step,ms")):
        found = user.imports(lines(text), "--columns", names, run_id=names)["steps"]
        assert (found["records"], found["median_step_seconds"]) == (10, STEP)


def test_the_checksum_is_crc_32c():
    crc = 0xE3069283  # The published check value.
    assert checksum(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@pytest.mark.parametrize(
    ("damage", "records"),
    [
        pytest.param(samples.event(22, 45, "loss", 1).replace(b"loss", b"LOSS"), 10, id="checksum"),
        pytest.param(samples.framed(b"\x2a\x7f"), 10, id="protobuf"),
        pytest.param(b"torn frame header", 4, id="header"),
    ],
)
def test_tensorboard_skips_a_damaged_record_and_stops_at_a_damaged_header(user, damage, records):
    found = user.imports(samples.events(TENS[:4]) + damage + samples.events(TENS[4:]))
    assert (found["steps"]["records"], found["damaged"]) == (records, 1)


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        (b"\x08\x01\x2a\x04" + struct.pack("<f", 0.5), [0.5]),
        (b"\x08\x02\x32\x08" + struct.pack("<d", 0.1), [0.1]),
        (b"\x08\x09\x22\x08" + struct.pack("<q", 7), [7]),
        (b"\x08\x01\x2a\x08" + struct.pack("<2f", 1, 2), []),
        (b"\x08\x07\x42\x04text", []),
    ],
    ids=["float_val", "double_val", "int64", "vector", "string"],
)
def test_only_a_tensor_of_one_number_is_a_scalar(tensor, expected):
    file = io.BytesIO(samples.event_with(0, 1, "loss", samples.field(8, tensor)))
    assert [each.value for each in scalars(file.read, pytest.fail)] == expected


@pytest.mark.parametrize("is_tensor", [False, True])
def test_tensorboard_folder_with_ranks_a_restart_and_validation(user, is_tensor):
    resumed = samples.events(range(80, 200, 10), 600, is_tensor)[:-3]
    ranks = (samples.events(TENS, late, is_tensor) for late in (0, 0.1))
    for number, content in enumerate([b"", *ranks, resumed]):
        user.save(f"tb/train/events.out.tfevents.{number}", content)
    user.save("tb/validation/events.out.tfevents.9", samples.event(680, 2, "loss", 0.25))
    (found,) = user.ask("import", "job", "tb")["files"]
    assert (found["steps"]["attempts"], found["steps"]["median_step_seconds"]) == (2, STEP)
    run = user.run()
    assert curves(run) == {"loss": ("loss", False), "validation/loss": ("loss", True)}
    assert run.curves[1].steps.tolist() == [160]


@pytest.mark.parametrize("name", COUNTERS)
def test_each_capture_gives_its_gpus_by_the_second(user, name):
    found = user.imports(COUNTERS[name])
    assert name.startswith(found["format"])
    figures = [found["counters"][key] for key in ("samples", "interval_seconds", "gpus")]
    assert (figures, found["damaged"]) == ([60, 1, 2], 0)
    (node,) = user.run().nodes
    assert node.span.start == pytest.approx(samples.START, abs=5)
    assert [node.counters.mean(metrics.GPU_UTILIZATION, node.span, gpu=n) for n in "01"] == [1, 0.5]


def test_nmon_counts_each_byte_once_and_survives_a_torn_line(user):
    found = user.imports(samples.nmon().replace("ZZZZ,T0030,12:", ""))
    assert (found["counters"]["busiest_interface"], found["damaged"]) == ("eth0", 1)
    (node,) = user.ask("diagnose", "job")["nodes"]
    assert (node["name"], node["cpu_busy"]) == ("gpu1", pytest.approx(0.25))
    assert node["receive_bytes_per_second"] == pytest.approx(12_000 * 1024)
    (node,) = user.run().nodes
    assert node.counters.rate(metrics.DISK_BYTES, node.span) == pytest.approx(4096)


@pytest.mark.parametrize(
    ("listed", "drivers"),
    [
        ("", None),
        ('BBBP,1,/proc/modules\nBBBP,2,/proc/modules,"xeon_edac 24576 0 - Live"\n', 0),
        ('BBBP,1,/proc/modules\nBBBP,2,/proc/modules,"nvidia 5689344 7 nvidia_uvm, Live"\n', 1),
        ('BBBP,1,/proc/version,"Linux 5.15-microsoft-standard-WSL2"\nBBBP,2,/proc/modules\n', None),
    ],
)
def test_nmon_tells_whether_its_node_may_have_a_gpu(listed, drivers, user):
    user.imports(listed + samples.nmon())
    (node,) = user.run().nodes
    assert node.counters.mean(metrics.GPU_DRIVERS, node.span) == drivers


def test_nvidia_smi_with_no_heading_is_not_guessed_at(user):
    text = samples.smi_csv().partition("\n")[2]
    found = user.imports(text)
    assert found["counters"]["mean_gpu_utilization"] is None
    assert "--columns" in found["notes"][0]
    names = "timestamp,index,name,utilization.gpu,memory.used,power.draw"
    assert user.imports(text, "--columns", names)["counters"]["mean_gpu_utilization"] == 0.75
