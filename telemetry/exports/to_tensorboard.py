"""Writes a run as one event file of TensorBoard's."""

import textwrap
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from telemetry.exports.tracked import PREFIX, Point, Tracked


def write(run: Tracked, folder: Path) -> str:
    last = run.points[-1] if run.points else Point(0, time.time(), {})
    writer = EventFileWriter(str(folder))
    for step, when, values in (*run.points, last._replace(values=run.figures)):
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        writer.add_event(Event(step=step, wall_time=when, summary=Summary(value=scalars)))
    text = text_pb(f"{PREFIX}diagnosis", textwrap.indent(run.text, "    "))  # As Markdown's code.
    writer.add_event(Event(step=last.step, wall_time=last.time, summary=text))
    writer.close()
    return f"TensorBoard's folder {folder}"
