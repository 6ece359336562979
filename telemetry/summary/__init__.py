"""What people ask after a run, answered from the `Run` and its `Diagnosis`. It changes neither."""

from collections.abc import Callable, Iterable
from typing import Any

from telemetry.analysis.evidence.validation import check_measurements, validate_stated_facts
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.given import LINK_RATE, Given
from telemetry.models.run import Run
from telemetry.summary import hardware, pace, progress, schedule, stated_schedule, storage
from telemetry.summary.context import SummaryContext
from telemetry.summary.figures import Answer, Fact, Summary
from telemetry.summary.saved import Saved
from telemetry.text.units import bit_rate, counted, figure

FACTS: dict[str, Callable[[Any], str]] = {
    "link_bytes_per_second": lambda rate: f"a link of {bit_rate(rate)}",
    "parameters": lambda count: counted(count, "parameter"),
    "gradient_bits": lambda bits: f"{bits}-bit gradients",
    "nodes": lambda count: counted(count, "node"),
    "gpus": lambda count: counted(count, "GPU"),
    "strategy": lambda name: f"{'model-parallel' if name == 'model' else name} training",
    "planned_steps": lambda count: counted(count, "planned step"),
    "samples_per_step": lambda count: f"{figure(count)} samples a step",
    "tokens_per_step": lambda count: f"{figure(count)} tokens a step",
    "schedule": lambda name: f"the learning-rate schedule `{name}`",
}
SOURCES = {"job": "From the job", "user": "From you"}


def summarize(run: Run, diagnosis: Diagnosis, saved: Saved | None = None) -> Summary:
    context = SummaryContext(validate_stated_facts(check_measurements(run)[0])[0], diagnosis)
    saved = storage.with_probed_checkpoints(run, saved or Saved())
    speed, gpus = pace.measure(context), hardware.measure_gpus(context)
    learning, rate = progress.measure(context), schedule.measure(run)
    said_of_rate = schedule.describe(run, rate)
    if rate.peak is None and run.given.schedule:
        rate, said_of_rate = stated_schedule.answer(run.given, diagnosis.steps.last)
    checkpoints = storage.measure_checkpoints(context, saved)
    training_set = storage.measure_training_set(context, saved)
    facts = tuple(
        Fact(name, value, _source(run.given, name)) for name, value in run.given.stated.items()
    )
    if rate.is_given and run.given.schedule:
        facts += (Fact("schedule", run.given.schedule.name, "job"),)
    answers = {
        "How long, and how fast?": pace.describe(context, speed),
        "Were the GPUs fully used?": hardware.describe_gpus(context, gpus),
        "Was the network the bottleneck?": hardware.describe_network(context),
        "Has training levelled off?": progress.describe_levelling(context, learning),
        "Is it overfitting?": progress.describe_overfitting(context, learning),
        "What did the learning rate do?": said_of_rate,
        "How large is a checkpoint?": storage.describe_checkpoints(context, checkpoints, saved),
        "How large is the training set?": storage.describe_training_set(training_set),
        "What was given, and not measured?": _describe_facts(facts),
    }
    return Summary(
        pace=speed,
        gpus=gpus,
        is_network_bound=hardware.is_network_bound(context),
        progress=learning,
        learning_rate=rate,
        checkpoints=checkpoints,
        training_set=training_set,
        given=facts,
        answers=tuple(
            Answer(question, said) for question, text in answers.items() if (said := tuple(text))
        ),
    )


def _source(given: Given, name: str) -> str:
    if name == LINK_RATE and given.is_link_measured:
        return "nccl-tests"
    return "job" if name in given.from_log else "user"


def _describe_facts(facts: tuple[Fact, ...]) -> Iterable[str]:
    for source, title in SOURCES.items():
        if said := [FACTS[fact.name](fact.value) for fact in facts if fact.source == source]:
            yield f"{title}: {'; '.join(said)}."
