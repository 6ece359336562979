"""Files that differ from the usual ones in ways that would give a wrong figure."""

import random
import re

import pytest

from telemetry.importers.text import MAX_LINE_LENGTH
from tests.telemetry.importers import samples
from tests.telemetry.importers.samples import STEP, STEPS, TENS, at, lines, loss


def step_and_last(user):
    found = user.ask("diagnose", "job")
    return pytest.approx(found["step_seconds"]["mean"], rel=0.03), found["steps"]["last"]


def neox():
    settings = {"global_num_gpus": 16, "pipe_parallel_size": 1, "train_batch_size": 64}
    body = (
        f" samples/sec: 128.0 | iteration {n:8}/     500 | elapsed time per iteration (ms): 500.0 |"
        f" learning rate: 1.0E-04 | approx flops per GPU: 9.1TFLOPS | lm_loss: {loss(n):E} |\n"
        f" validation results at iteration {n} | lm_loss value: 2.0E+00 | "
        for n in TENS
    )
    return lines((f"  {name} ......... {n}.......updated" for name, n in settings.items()), body)


def keras_epochs(epochs, before=""):
    last = "20/20 [=====] - 10s 500ms/step - loss: 0.5"
    return lines(f"Epoch {n}/5\n{before}{last}" for n in epochs)


def resumed_deepspeed():
    return re.sub(
        r"global_step=(\d+)", lambda m: f"global_step={int(m[1]) - 9}", samples.deepspeed()
    )


def last_frames(name):
    return lines(samples.bar(20, name.format(epoch), steps=[20]) for epoch in range(5))


def table(heading, cell):
    return lines([heading], (f"{n},{cell(n)}" for n in range(1, 101)))


QUIRKS = {
    "NVCaffe's epochs": samples.caffe(" (2 iter/s, 5s/10 iter), 0.2/90ep"),
    "Megatron with a mean": samples.megatron(unit="(ms): 500.0/612.3").replace("\n i", "\ni"),
    "resumed DeepSpeed": resumed_deepspeed(),
    "Keras with epochs cut out": keras_epochs([1, 2, 5]),
    "Keras with a callback": keras_epochs(range(1, 6), "19/20 [===>.] - ETA: 0s - loss: 0.5\nok\n"),
    "Keras 3 through PowerShell": STEPS["Keras 3"].encode().decode("cp437").encode("utf-16"),
    "each epoch's last frame": last_frames("Epoch {}: "),
    "last frames with no name": last_frames(""),
    "microseconds in a code page": table("step,Step time (µs)", lambda n: 500_000).encode("cp1252"),
    "elapsed in one step": table("step,elapsed", lambda n: STEP + n % 3 / 1000),
    "seconds since the start": table("step,seconds", lambda n: n * STEP),
    "two counts": lines(["update,num_updates,dt"], (f"{n / 7},{n},{STEP}" for n in TENS)),
}


@pytest.mark.parametrize("name", QUIRKS)
def test_the_step_time_survives(user, name):
    user.imports(QUIRKS[name])
    assert step_and_last(user) == (STEP, 100)


def test_gpt_neox(user):
    found = user.imports(neox())["steps"]
    assert found["curves"] == ["learning rate", "lm_loss", "validation lm_loss"]
    assert step_and_last(user) == (STEP, 100)
    given = user.run().given
    assert (given.gpus, given.samples_per_step, given.strategy) == (16, 64, "all-reduce")
    assert "No gain was seen in evaluation." in user.type("diagnose", "job", "--details")[1]


def test_a_parameter_servers_worker_that_lags_far_is_no_restart(user):
    said = [(0, "Initializing solver from parameters")] + [
        (1 + n * pace, f"Iteration {n}, loss = {loss(n)} worker{worker}")
        for worker, pace in enumerate((STEP, 3 * STEP))
        for n in TENS
    ]
    text = lines(
        f"{at(time, 'I%m%d %H:%M:%S.%f')} 7 a.cpp:1] {line}" for time, line in sorted(said)
    )
    assert user.imports(text)["steps"]["attempts"] == 1
    assert step_and_last(user) == (STEP, 100)


def test_a_checkpoint_that_megatrons_timer_ran_through_counts_once(user):
    saved = "    save-checkpoint ......: (19000.00, 20000.00)\n"
    after = samples.megatron([60], "(ms): 2500.0").splitlines(keepends=True)[-1]
    user.imports(samples.megatron(range(10, 60, 10)) + saved + after)
    windows = user.run().windows
    assert (windows["other"].sum(), windows["checkpoint"].sum()) == (30, 20)


def waiting(step, mean):
    return f"Epoch: [0][{step}/5000]\tTime 0.300 (0.300)\tData 0.000 ({mean:.3f})"


def test_ranks_that_take_turns_to_print_first_do_not_add_to_the_wait(user):
    shuffled = random.Random(1).sample
    steps = range(0, 5000, 50)
    user.imports(lines(waiting(n, mean) for n in steps for mean in shuffled([0.01, 0.06], 2)))
    assert user.run().windows["data"].sum() <= 5000 * 0.06


def test_of_two_ranks_files_the_one_that_waits_for_data_gives_the_verdict(user):
    texts = (lines(waiting(n, mean) for n in range(0, 5000, 500)) for mean in (0.001, 0.25))
    user.ask("import", "job", *(user.save(f"rank{n}", text) for n, text in enumerate(texts)))
    found = user.ask("diagnose", "job")
    assert (found["verdict"], found["attempts"]) == ("io", 1)


@pytest.mark.parametrize("form", ["0{}/02/2024", "02/0{}/2024"])
def test_the_days_between_ambiguous_dates_count(user, form):
    user.imports(lines(["step,timestamp"], (f"{n},{form.format(n)} 10:00" for n in range(1, 9))))
    assert step_and_last(user) == (86_400, 8)


def test_a_sorted_nmon_file_gives_the_same(user):
    clean = user.imports(samples.nmon(), run_id="clean")
    assert user.imports(lines(sorted(samples.nmon().splitlines()))) == clean


def test_nmon_keeps_its_clock_when_the_first_time_is_torn(user):
    found = user.imports(samples.nmon().replace("ZZZZ,T0001", ""))
    assert (found["start"], found["damaged"]) == (samples.START - 3, 1)


def test_times_that_excel_has_cut_to_minutes_and_seconds_are_refused(user):
    text = re.sub(r"2024/03/05 12:(\d\d:\d\d\.\d)\d\d", r"\1", samples.smi_csv())
    status, said = user.type("import", "job", user.save("gpus.csv", text))
    assert (status, "minutes and seconds, as in 00:00.0" in said) == (1, True)


def test_a_file_that_is_imported_again_keeps_its_other_options(user):
    user.imports(
        lines(f"#{n} took 0.5" for n in TENS), "--pattern", r"(?P<step>\d+) took (?P<s>.+)"
    )
    (found,) = user.ask("import", "job", "file", "--start", "2024-03-05T12:00:00")["files"]
    assert (found["format"], found["start"]) == ("pattern", samples.START)


def test_a_pattern_that_would_never_end_is_refused(user, monkeypatch):
    monkeypatch.setattr("telemetry.importers.steps.pattern.MAX_CPU_SECONDS", 0.05)
    log = user.save("log", "1" * 200)
    status, said = user.type("import", "job", log, "--pattern", r"(?P<step>(\d+)+)x")
    assert (status, "--pattern takes too long" in said) == (1, True)


def test_a_number_as_long_as_a_line_is_passed_over(user):
    found = user.imports(f"loss = {'1' * (MAX_LINE_LENGTH // 8)}\n{STEPS['TensorFlow Estimator']}")
    assert found["steps"]["records"] == 10
