"""The general reader, on lines that no reader was written for."""

import json
import re
import shlex
from math import inf, nan

import pytest

from collectors.storage.recording import json_lines
from telemetry.importers.follower import LogRecorder
from telemetry.stores.logs import StoredLog
from tests.telemetry.importers import jobs, samples
from tests.telemetry.importers.jobs import WAIT_SHARE
from tests.telemetry.importers.samples import START, STEP, lines

# Each has a way of its own to count steps or to tell time.
WAYS = {
    "an unnamed time": lambda r: f"step {r.step}/600 | loss {r.loss} | {r.seconds * 1e3:.1f} ms",
    "a rate": lambda r: f"Iter {r.step}: Train loss {r.loss}, It/sec {1 / r.seconds:.3f}",
    "a unit that names it": lambda r: f"step {r.step}: loss = {r.loss} ({r.seconds:.3f} sec/step)",
    "an interval, by the clock": lambda r: (
        f"[{r.stamp}] Ep. {r.epoch + 1} : Up. {r.step} : Cost {r.loss} : Time {r.seconds * 10:.2f}s"
    ),
    "milliseconds, by the clock": lambda r: (
        f"{r.stamp} step={r.step} loss={r.loss} step_time={r.seconds * 1e3:.0f}"
    ),
    "an interval, by the ETA": lambda r: (
        f"step {r.step} loss {r.loss} took {r.seconds * 10:.1f}s eta 0:{(600 - r.step) // 120:02}:"
        f"{(600 - r.step) // 2 % 60:02}"
    ),
    "a name that misleads": lambda r: (
        f"{r.stamp} INFO: {r.epoch + 1}epoch:train:{r.count - 9}-{r.count}batch: iter_time=0.002, "
        f"loss={r.loss}, train_time={r.seconds:.3f}"
    ),
    "elapsed in each epoch": lambda r: (
        f"Epoch {r.epoch + 1}, {r.count:4}/ 200; xent: {r.loss}; {r.count * STEP:.0f} s elapsed"
    ),
    "indented values, in hours": lambda r: (
        f"[batch={r.step}/600]:\n\t Train time/batch: {r.step - 1}\n\t Train loss/total: {r.loss}"
        f"\n\t Train batches_per_sec: {1 / r.seconds:.3f}"
        f"\n\t Train time/total: {r.elapsed / 3600:.4f}"
    ),
    "a count that starts again unnamed": lambda r: (
        f"[{r.count}/200] loss {r.loss} ms/batch {r.seconds * 1e3:.1f}"
    ),
    "an epoch before the slash": lambda r: (
        f"{r.stamp} TRAIN Batch {r.epoch}/{r.count} loss {r.loss}"
    ),
    "a Python dict": lambda r: str({"step": r.step, "loss": r.loss, "sec_per_step": r.seconds}),
    "a printed table": lambda r: (
        "step  loss  step_time\n" * (r.step == 10) + f"{r.step:5}  {r.loss}  {r.seconds:.3f}"
    ),
    "a time that saws up and down": lambda r: (
        f"iter {r.step}: loss {r.loss}, time {495 + r.step // 10 % 11}ms"
    ),
}
WAYS_WITH_A_WAIT = {
    "a smoothed time": lambda r: (
        f"Epoch: [{r.epoch}]  [{r.count:3}/200]  eta: 0:01:00  loss: {r.loss} (2.0)  "
        f"time: {r.seconds:.4f}  data: {r.data:.4f}  max mem: 900"
    ),
    "costs": lambda r: (
        f"[Train][Epoch {r.epoch + 1}/3][Iter: {r.count}/200]loss: {r.loss}, "
        f"batch_cost: {r.seconds:.4f}s, reader_cost: {r.data:.4f}, ips: 64.0 samples/s"
    ),
    "two names for two numbers": lambda r: (
        f"{r.stamp} [iter: {r.step}] [time (data): {r.seconds:.3f} ({r.data:.3f})] loss: {r.loss}"
    ),
    "a batch that is a time": lambda r: (
        f"Epoch: [{r.epoch + 1}/3][{r.count}/200] Data {r.data:.3f} (0.300) "
        f"Batch {r.seconds:.3f} (0.500) Loss {r.loss}"
    ),
}


def mean_and_last(user, run_id="job"):
    found = user.ask("diagnose", run_id)
    return pytest.approx(found["step_seconds"]["mean"], rel=0.02), found["steps"]["last"]


@pytest.mark.parametrize("way", [*WAYS, *WAYS_WITH_A_WAIT])
def test_the_step_its_time_the_wait_and_the_loss_are_inferred(user, way):
    file = user.imports(lines(map((WAYS | WAYS_WITH_A_WAIT)[way], jobs.rows())))
    assert (file["steps"]["attempts"], file["damaged"]) == (1, 0)
    assert mean_and_last(user) == (STEP, 600)
    run = user.run()
    wait = run.windows["data"].sum() / run.windows["steps"].sum()
    assert wait == pytest.approx(WAIT_SHARE * STEP * (way in WAYS_WITH_A_WAIT), rel=0.02)
    assert run.curves[0].values.tolist() == [row.loss for row in jobs.rows()]


def test_it_says_what_it_inferred(user):
    notes = user.imports(jobs.printed("timestamps and times", jobs.rows()))["notes"]
    assert notes == [
        'Inferred: "iter" counts the steps; "epoch" is the epoch; "iter_time (s)" is the length of '
        'one step; "data_time (s)" is the wait for data.'
    ]


@pytest.mark.parametrize(
    ("line", "first", "second"),
    [
        ("step {n} loss 0.5 took 5.0s", 5.0, 0.5),
        ("step {n} loss 0.5 step_time 500", 500.0, 0.5),
        ("iteration {n} loss 0.5 step_time 0.5 batch_time 0.125", 0.5, 0.125),
    ],
)
def test_it_asks_where_two_readings_are_possible_and_each_offered_flag_gives_one(
    user, line, first, second
):
    log = user.save("log", lines(line.format(n=n) for n in samples.TENS))
    status, said = user.type("import", "job", log)
    assert status == 1
    flags = re.search(r"Give (.+) for the first, or (.+) for the second", said).groups()
    for flag, seconds in zip(flags, (first, second), strict=True):
        (file,) = user.ask("import", str(seconds), log, *shlex.split(flag))["files"]
        assert file["steps"]["median_step_seconds"] == seconds


def test_a_printed_time_that_the_timestamps_contradict_is_not_used(user):
    text = lines(f"{r.stamp} step {r.step} loss {r.loss} time 0.120" for r in jobs.rows())
    assert '"time" is not used' in user.imports(text)["notes"][1]
    assert mean_and_last(user) == (STEP, 600)


def test_any_label_can_be_named_as_the_step(user):
    text = lines(f"tick {r.step} spent {r.seconds:.3f}" for r in jobs.rows())
    user.imports(text, "--columns", "step=tick,step_time=spent")
    assert mean_and_last(user) == (STEP, 600)


def test_a_count_of_samples_is_not_passed_off_as_steps(user):
    def text(first):
        counts = ((r, (r.count - 10 + first) * 64) for r in jobs.rows())
        return lines(f"{r.stamp} Epoch: {r.epoch} [{n}/12800] Loss: {r.loss}" for r, n in counts)

    user.imports(text(first=1))
    assert mean_and_last(user) == (STEP, 591)
    unknown = user.imports(text(first=0), run_id="unknown")
    assert (unknown["steps"]["median_step_seconds"], unknown["steps"]["curves"]) == (None, ["Loss"])


@pytest.mark.parametrize(
    "line", ["Step {r.step}/600 : RUN make", "{r.stamp} downloaded batch {r.step}/600 in 0.5s"]
)
def test_lines_that_count_something_else_are_refused(user, line):
    log = user.save("log", lines(line.format(r=row) for row in jobs.rows()))
    assert user.type("import", "job", log)[0] == 1


def test_a_long_bar_before_training_does_not_hide_the_steps(user):
    text = samples.bar(6000, "Preparing: ", each=1.0 / 8) + "\n" + "a warning\n" * 30_000
    user.imports(text + jobs.printed("a step's time", jobs.rows()))
    assert mean_and_last(user) == (STEP, 600)


def test_validation_lines_give_curves_and_time_but_no_steps(user):
    def validation(r):
        return f"\nEpoch(val) [{r.epoch}][40/40]  accuracy: 0.9  time: 0.2500" * (r.count == 200)

    user.imports(lines(WAYS_WITH_A_WAIT["a smoothed time"](r) + validation(r) for r in jobs.rows()))
    assert user.ask("diagnose", "job")["outside_steps"]["evaluation_seconds"] == 20  # Of two.
    assert mean_and_last(user) == (STEP, 600)
    assert user.run().curves[1].steps.tolist() == [200, 400, 600]


def test_an_untimed_evaluation_takes_the_time_that_the_clock_lost_to_it(user):
    rows = (r.but(elapsed=r.elapsed + 20 * r.epoch) for r in jobs.rows())
    line = jobs.FORMATS["timestamps"]
    user.imports(lines(line(r) + "\nval loss 0.4" * (r.count == 200) for r in rows))
    assert user.run().windows["evaluation"].sum() == pytest.approx(40, abs=2)
    assert mean_and_last(user) == (STEP, 600)


def test_ultralytics_names_its_losses_in_a_heading(user):
    frames = (
        f"  {r.epoch + 1}/3  2.1G  {r.loss}  40  640: {r.count // 2}% ━━── {r.count}/200 2.0it/s "
        f"{r.count // 120}:{r.count // 2 % 60:02}<9.0s"
        for r in jobs.rows()
    )
    file = user.imports(lines(["  Epoch  GPU_mem  box_loss  Instances  Size"], frames))
    assert (file["steps"]["curves"], mean_and_last(user)) == (["box_loss"], (STEP, 600))


def diverged(value, steps):
    return [row.but(loss=value) if row.step in steps else row for row in jobs.rows()]


@pytest.mark.parametrize("name", ["a step's time", "Megatron", "JSON Lines", "CSV"])
@pytest.mark.parametrize("value", [nan, inf])
def test_a_loss_that_stays_nan_or_infinite_is_marked_with_its_step(user, name, value):
    assert not user.imports(jobs.printed(name, diverged(value, {100, *range(400, 601)})))["damaged"]
    (curve,) = user.run().curves
    assert (curve.nan_from_step, curve.steps[-1], len(curve.steps)) == (400, 390, 38)
    assert mean_and_last(user) == (STEP, 600)


def test_a_loss_that_recovers_or_is_restarted_is_not_marked(user):
    attempts = diverged(nan, range(300, 601)), diverged(nan, {500})[20:]
    user.imports("".join(jobs.printed("a step's time", rows) for rows in attempts))
    assert [user.run(attempt).curves[0].nan_from_step for attempt in (1, 2)] == [300, None]


def test_a_loss_that_was_never_finite_is_an_empty_curve(user):
    user.imports(jobs.printed("CSV", diverged(nan, range(601))))
    (curve,) = user.run().curves
    assert (curve.nan_from_step, len(curve.values)) == (10, 0)


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_with_a_nan_and_a_torn_end(user, indent):
    rows = [{"step": r.step, "dt": r.seconds, "loss": r.loss} for r in diverged(nan, {590, 600})]
    file = user.imports(json.dumps(rows, indent=indent)[:-20])
    assert (file["damaged"], mean_and_last(user)) == (1, (STEP, 590))
    assert user.run().curves[0].nan_from_step == 590


def test_a_wandb_export_of_several_runs_is_refused(user):
    text = '"Step","a - loss","a - loss__MIN","b - loss","b - loss__MIN"\n"1","2","2","3","3"\n'
    status, said = user.type("import", "job", user.save("runs.csv", text))
    assert (status, 'several runs, such as "a" and "b"' in said) == (1, True)


def test_lines_with_no_time_are_timed_as_they_arrive_and_stored_within_a_few():
    written = []
    recorder = LogRecorder(written.append)
    for row in jobs.rows()[:4]:
        recorder.feed(1, f"step {row.step} loss {row.loss}\n".encode(), START + row.step * STEP)
    recorder._save(is_last=False)
    log = StoredLog.best_in(json_lines(b"".join(written))[1:])
    assert log.rows[:, 4].tolist() == [10 * STEP] * 3
    assert log.attempts[0].curves()[0].steps.tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize("name", jobs.FORMATS)
def test_a_long_log_gives_the_same_in_bulk_as_a_line_at_a_time(user, name, monkeypatch):
    rows = [r.but(elapsed=r.elapsed + 600 * (r.step > 2000)) for r in jobs.rows(1, 3000)]
    rows[1500] = rows[1500].but(step=7)
    rows[-90:] = [row.but(loss=nan) for row in rows[-90:]]
    text = jobs.printed(name, rows).replace("/600", "/3000")
    if name == "timestamps":
        text = re.sub(r".+\n", r"0: \g<0>1: \g<0>", text)  # Two ranks print each step.
    monkeypatch.setattr("telemetry.importers.files.BLOCK_BYTES", 1 << 14)

    def read(run_id):
        steps, run = user.imports(text, run_id=run_id)["steps"], user.run(run_id=run_id)
        totals = run.windows[["steps", "other", "data"]].sum().tolist()
        curves = [(len(curve.steps), curve.nan_from_step) for curve in run.curves]
        totals.append(run.windows["end"].iloc[-1] - run.windows["end"].iloc[0])
        return totals, [steps["repeats"], steps["last_step"], steps["attempts"], curves]

    totals, counts = read("bulk")
    monkeypatch.setattr("telemetry.importers.log.RECORDS_READ_SINGLY", inf)
    assert read("singly") == (pytest.approx(totals, rel=1e-3), counts)


SETTINGS = ["epoch: 0", "epoch: 1", "test_acc: 0", "batch_size=64, epochs=3, loss_weight=1.0"]
SETTINGS += [f"loss.weight of size [{n}, 3]: step {n} done" for n in range(5)]


def test_settings_that_look_like_steps_are_passed_over(user):
    file = user.imports(lines(SETTINGS) + jobs.printed("running means", jobs.rows()))
    assert (file["steps"]["records"], file["steps"]["curves"]) == (60, ["Loss"])
    assert mean_and_last(user) == (STEP, 600)


def test_a_resume_in_an_earlier_epoch_is_an_attempt_with_no_strays(user):
    rows = jobs.rows()
    file = user.imports(jobs.printed("running means", rows[:50] + rows[20:]))
    assert (file["steps"]["attempts"], "stray" in str(file["notes"])) == (2, False)
    assert mean_and_last(user) == (STEP, 600)


def test_the_wait_on_one_line_joins_the_loss_on_another(user):
    def both(r):
        opening = f"{r.stamp} step {r.step}:"
        return f"{opening} loss={r.loss}\n{opening} data_time={r.data:.3f} dt={r.seconds:.3f}"

    user.imports(lines(map(both, jobs.rows())))
    assert user.ask("diagnose", "job")["verdict"] == "io"
    (curve,) = user.run().curves
    assert curve.values.tolist() == [samples.loss(step) for step in curve.steps]


def test_frames_between_other_lines_lose_no_step_in_bulk(user, monkeypatch):
    monkeypatch.setattr("telemetry.importers.files.BLOCK_BYTES", 1 << 14)
    frames = (samples.bar(3000, steps=range(n + 1, n + 26)) for n in range(0, 3000, 25))
    user.imports("".join(f"{each}\na warning\n" for each in frames))
    windows = user.run().windows
    assert (windows["steps"].sum(), windows["other"].sum()) == (3000, 1500)


@pytest.mark.parametrize(("printed", "wait"), [("0.3", 0.3), ("3", 0.0)])
def test_beside_a_running_job_a_wait_in_no_stated_unit_must_fit_in_a_step(printed, wait):
    written = []
    recorder = LogRecorder(written.append)
    for row in jobs.rows():
        line = f"step {row.step} loss {row.loss} data {printed}\n"
        recorder.feed(1, line.encode(), START + row.step * STEP)
    recorder.close()
    rows = StoredLog.best_in(json_lines(b"".join(written))[1:]).rows
    assert rows[:, 5].sum() / rows[:, 2].sum() == pytest.approx(wait)
