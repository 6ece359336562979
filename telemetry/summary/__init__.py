"""What people ask after a run, answered from the `Run` and its `Diagnosis`. It changes neither."""

from collections.abc import Callable, Iterable
from typing import Any

from telemetry.analysis.evidence.validation import validate_stated_facts
from telemetry.models.diagnosis import Diagnosis
from telemetry.models.run import Run
from telemetry.summary import hardware, pace, progress, schedule, storage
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
}
SOURCES = {"job": "From the job", "user": "From you"}


def summarize(run: Run, diagnosis: Diagnosis, saved: Saved | None = None) -> Summary:
    context = SummaryContext(validate_stated_facts(run)[0], diagnosis)
    saved = storage.with_probed_checkpoints(run, saved or Saved())
    speed, gpus = pace.measure(context), hardware.measure_gpus(context)
    learning, rate = progress.measure(context), schedule.measure(run)
    checkpoints = storage.measure_checkpoints(context, saved)
    training_set = storage.measure_training_set(context, saved)
    facts = tuple(
        Fact(name, value, "job" if name in run.given.from_log else "user")
        for name, value in run.given.stated.items()
    )
    answers = {
        "How long, and how fast?": pace.describe(context, speed),
        "Were the GPUs fully used?": hardware.describe_gpus(context, gpus),
        "Was the network the bottleneck?": hardware.describe_network(context),
        "Has training levelled off?": progress.describe_levelling(context, learning),
        "Is it overfitting?": progress.describe_overfitting(context, learning),
        "What did the learning rate do?": schedule.describe(run, rate),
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


def _describe_facts(facts: tuple[Fact, ...]) -> Iterable[str]:
    for source, title in SOURCES.items():
        if said := [FACTS[fact.name](fact.value) for fact in facts if fact.source == source]:
            yield f"{title}: {'; '.join(said)}."
