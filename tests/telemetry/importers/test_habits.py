"""The general reader, on habits that public logs show. The lines here are made up."""

import json

import pytest

from tests.telemetry.importers import jobs
from tests.telemetry.importers.samples import STEP, at, lines
from tests.telemetry.importers.test_general import mean_and_last


def wait_share(user):
    windows = user.run().windows
    return pytest.approx(windows["data"].sum() / windows["steps"].sum() / STEP, rel=0.03)


WITH_A_WAIT = {
    "DT beside BT": lambda r: (
        f"Train: [{r.epoch}][{r.count}/200] BT {r.seconds:.3f} (0.500) DT {r.data:.3f} (0.300) "
        f"loss {r.loss}"
    ),
    "iter_time as a part": lambda r: (
        f"{r.stamp} step {r.step}: iter_time={r.data:.3f}, forward_time=0.1, loss={r.loss}, "
        f"train_time={r.seconds:.3f}"
    ),
    "a step's time without the wait": lambda r: (
        f"step {r.step} loss {r.loss} data_time {r.data:.3f} step_time {r.seconds - r.data:.3f}"
    ),
    "a part that would be a step in minutes": lambda r: (
        f"{r.stamp} step {r.step} loss {r.loss} data_time {r.data:.3f} step_time 0.110"
    ),
    "units in brackets": lambda r: (
        f"[Batch {r.step}/600] BatchTime = {r.seconds * 1e3:.0f} (ms) DataTime = {r.data:.3f} (s) "
        f"Losses = {r.loss}"
    ),
    "times on lines of their own": lambda r: (
        f"STEP: {r.step}\n | > loss: {r.loss}\n | > step_time: {r.seconds:.3f}\n"
        f" | > loader_time: {r.data:.3f}"
    ),
    "a clock called Tot": lambda r: (
        f"train: [{r.epoch}][{r.count}/200]|Tot: {r.clock} |loss {r.loss} |Data {r.data:.3f}s"
    ),
    "times of one of four batches": lambda r: (
        f"{r.stamp} batch {4 * r.step} global_step {r.step} loss {r.loss} "
        f"batch_time {r.seconds / 4:.3f} data_time {r.data / 4:.3f}"
    ),
    "n/N in JSON": lambda r: json.dumps(
        {
            "epoch": f"{r.epoch + 1}/3",
            "iter": f"{r.count}/200",
            "dt": r.seconds,
            "dt_data": r.data,
            "loss": r.loss,
        }
    ),
}
WITH_NO_WAIT = {
    "an indented speed": lambda r: (
        f"\titers: {r.step} | loss: {r.loss}\n\tspeed: {r.seconds:.4f}s/iter; left time: 90.0s"
    ),
    "a speed below": lambda r: f"iter: {r.step} / 600, loss: {r.loss}\nspeed: {STEP}s / iter",
    "a timer": lambda r: f"iter {r.step} || Loss: {r.loss} || timer: {r.seconds:.4f} sec.",
    "Chinese": lambda r: f"{r.stamp} 第{r.epoch}轮 step\uff1a{r.step}\uff0closs\uff1a{r.loss}",
    "s/b": lambda r: f"Steps : {r.step}, Gen Loss Total : {r.loss}, s/b : {r.seconds:.3f}",
    "a pair after a time": lambda r: f"{r.stamp} [{r.epoch + 1}, {r.count:5}] loss: {r.loss}",
    "l_ for a loss": lambda r: f"{r.stamp} <iter: {r.step}> l_total: {r.loss}",
    "the epoch in a heading": lambda r: (
        f"Epoch {r.epoch + 1}/3\n" * (r.count == 10) + f"{r.stamp} batch {r.count} loss {r.loss}"
    ),
    "the epoch in a summary": lambda r: (
        f"{r.stamp} step {r.count}/200 loss {r.loss}" + f"\nepoch {r.epoch} done" * (r.count == 200)
    ),
}


@pytest.mark.parametrize("habit", [*WITH_A_WAIT, *WITH_NO_WAIT])
def test_the_steps_their_time_and_the_wait_are_found(user, habit, monkeypatch):
    monkeypatch.setattr("telemetry.importers.files.BLOCK_BYTES", 1 << 14)
    rows = jobs.rows(interval=2 if habit == "times on lines of their own" else 10)
    file = user.imports(lines(map((WITH_A_WAIT | WITH_NO_WAIT)[habit], rows)))
    assert (file["steps"]["attempts"], file["damaged"]) == (1, 0)
    assert mean_and_last(user) == (STEP, 600)
    assert wait_share(user) == jobs.WAIT_SHARE * (habit in WITH_A_WAIT)
    assert user.run().curves[0].values[-1] == rows[-1].loss


def test_an_epoch_that_is_named_again_is_a_restart(user):
    attempt = lines(map(WITH_NO_WAIT["the epoch in a heading"], jobs.rows(last_step=200)))
    later = (row.but(elapsed=row.elapsed + 900) for row in jobs.rows(last_step=200))
    file = user.imports(attempt + lines(map(WITH_NO_WAIT["the epoch in a heading"], later)))
    assert file["steps"]["attempts"] == 2


def test_a_resume_in_a_long_late_epoch_invents_no_steps(user):
    steps = ((epoch, n) for epoch in (36, 37) for n in range(1, 301))
    user.imports(lines(f"epoch {e} iter {n}/300 loss 0.5 iter_time 0.5s" for e, n in steps))
    assert user.run().windows["steps"].sum() == 600


@pytest.mark.parametrize("opening", ["Valid: {stamp}", "{stamp} CV", "{stamp} val"])
def test_validation_that_is_printed_as_training_is_gives_no_steps(user, opening):
    def both(r):
        checks = (f"\n{opening.format(stamp=r.stamp)} step={n} loss=9.0" for n in range(1, 6))
        return f"Train: {r.stamp} step={r.step} loss={r.loss}" + "".join(checks) * (r.count == 200)

    assert user.imports(lines(map(both, jobs.rows())))["steps"]["attempts"] == 1
    assert [curve.values.max() == 9 for curve in user.run().curves] == [False, True]


def test_a_shorter_count_after_an_epochs_end_is_validation(user):
    def both(r):
        checks = (f"\n{r.stamp} Epoch {r.epoch} [{n}/50] loss 9.0" for n in range(10, 51, 10))
        own = f"{r.stamp} Epoch {r.epoch} [{r.count}/200] loss {r.loss}"
        return own + "".join(checks) * (r.count == 200)

    assert user.imports(lines(map(both, jobs.rows())))["steps"]["curves"] == ["loss", "val loss"]
    assert mean_and_last(user) == (STEP, 600)


def test_a_running_mean_with_no_bracket_counts_the_slow_first_step_once(user):
    means = ((e, n, STEP + 20 / (n + 1)) for e in range(3) for n in range(0, 200, 10))
    user.imports(lines(f"Epoch: {e} Iter:[{n}/200], Time: {t:.2f}, Loss: 1.0" for e, n, t in means))
    assert user.run().windows["other"].sum() == pytest.approx(591 * STEP + 3 * 20, rel=0.02)


def test_a_wait_that_comes_in_bursts_is_kept_where_each_step_is_printed(user):
    elapsed, waited, text = 0.0, 0.0, []
    for n in range(1, 201):
        wait = 2.4 * (n % 8 == 0)
        elapsed, waited = elapsed + 0.2 + wait, waited + wait
        text.append(
            f"{at(elapsed, '%Y-%m-%d %H:%M:%S.%f')} Train: [1/9][{n}/200] Data {wait:.3f} "
            f"({waited / n:.3f}) Batch {0.2 + wait:.3f} ({elapsed / n:.3f}) loss: 0.5"
        )
    user.imports(lines(text))
    assert (wait_share(user), user.ask("diagnose", "job")["verdict"]) == (0.6, "io")


def test_a_round_count_of_samples_is_not_passed_off_as_steps(user):
    line = "{r.stamp} Train Epoch: {r.epoch} [{n}/20000 ({r.percent}%)] Loss: {r.loss}"
    file = user.imports(lines(line.format(r=r, n=(r.count - 10) * 100) for r in jobs.rows()))
    assert file["steps"]["median_step_seconds"] is None


def test_a_bare_count_of_epochs_does_not_displace_named_steps(user):
    def both(r):
        summary = f"\n[{r.epoch + 1}/3] train_loss: 1.0, time: 104.0" * (r.count == 200)
        return f"{r.stamp} step: {r.step}, loss: {r.loss}, time: {r.seconds:.3f}{summary}"

    user.imports(lines(map(both, jobs.rows())))
    assert mean_and_last(user) == (STEP, 600)


def test_the_steps_of_a_build_are_refused_and_bare_steps_are_doubted(user):
    orders = ("FROM base", "RUN make", "COPY src /src", "WORKDIR /src", "CMD serve")
    build = lines(f"{at(n)} Step {n}/5 : {order}" for n, order in enumerate(orders, 1))
    assert user.type("import", "build", user.save("log", build))[0] == 1
    bare = user.imports(lines(f"{r.stamp} step {r.step}" for r in jobs.rows()))
    assert "no loss or score" in str(bare["notes"])


def test_evaluation_that_a_log_counts_as_a_wait_for_data_is_taken_out_of_that_too(user):
    text, now = "", 0.0
    for step in range(50, 2001, 50):
        extra = 60 / 50 * (step % 250 == 50 and step > 50)
        now += 50 * (0.2 + extra)
        stamp = f"2024-05-01 10:{int(now // 60):02}:{now % 60:06.3f} - INFO - "
        text += f"{stamp}Iter [{step}/2000]\ttime: {0.2 + extra:.3f}, "
        text += f"data_time: {0.01 + extra:.3f}, loss: {9 / step:.4f}\n"
        text += f"{stamp}Iter(val) [{step}]\tmIoU: 0.{step // 50 + 10}\n" * (step % 250 == 0)
    user.imports(text)
    found = user.ask("diagnose", "job")
    assert found["step_seconds"]["mean"] == pytest.approx(0.2, rel=0.02)
    assert found["shares"]["io"] < 0.06
    assert user.run().windows["data"].sum() == pytest.approx(2000 * 0.01, rel=0.05)
