"""A JSON array of objects, alone or inside an object, as in Hugging Face's trainer_state.json.

{"global_step": 200, "log_history": [{"step": 10, "loss": 3.29}, ...]}

The standard library decodes it one object at a time, because streaming parsers reject the `NaN`
that Python writes for a loss that has diverged.
"""

import json
import re
from functools import partial
from typing import Any

from telemetry.importers.context import Context
from telemetry.importers.steps.json_lines import JsonLines
from telemetry.importers.text import MAX_LINE_LENGTH

START = re.compile(r'(?:\A\s*|"\s*:\s*)\[\s*(?=\{)')
PREAMBLE = re.compile(r"\A(?:\s*(?:```|//|#).*\n)+")  # A comment, or Markdown's fence.
BETWEEN = re.compile(r"[\s,]*")
MAX_HISTORY = 200_000


class JsonArray(JsonLines):
    name = "JSON array"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._text = ""  # What has not been decoded yet.
        self._is_inside = self._is_over = False
        # The Trainer's rows have no times, and wait for the closing summary.
        self._history: list[dict[str, Any]] | None = None

    def read(self, block: str) -> None:
        if self._is_over:
            return
        self._text += block
        if not self._is_inside:
            self._find_start()
        if self._is_inside:
            self._decode()
        self._is_over |= len(self._text) > MAX_LINE_LENGTH
        self.end_block()

    def _find_start(self) -> None:
        text = self._text = PREAMBLE.sub("", self._text)
        # A whole object on the first of several lines is JSON Lines.
        self._is_over = not re.match(r'\s*(\[\s*(\{|$)|\{\s*("|$)|$)', text) or bool(
            re.match(r"\s*\{.*\}\s*\n\s*\{", text)
        )
        if not self._is_over and (found := START.search(text)):
            self._is_inside, self._text = True, text[found.end() :]
            if text[: found.start()].endswith('"log_history'):
                self._history = []

    def _decode(self) -> None:
        text, place, decoder = self._text, 0, json.JSONDecoder()
        while not self._is_over:
            place = BETWEEN.match(text, place).end()  # type: ignore[union-attr]
            self._is_over = text[place : place + 1] not in "{"
            try:
                values, place = decoder.raw_decode(text, place)
            except (ValueError, RecursionError):
                if self._is_over or (end := text.find("{", text.find("}", place) + 1)) <= place:
                    break  # Its end is in the next block.
                if text.count("{", place, end) > text.count("}", place, end):
                    break
                self.torn, place = self.torn + 1, end
                continue
            if self._is_over:
                break
            if self._history is not None and len(self._history) < MAX_HISTORY:
                self._history.append(values)
            else:
                self._add_history()
                self.add(values)
        self._text = "" if self._is_over else text[place:]

    def _add_history(self) -> None:
        """Gives every step the run's mean time, if the closing summary has one."""
        history, self._history = self._history or [], None
        summary, timed = history[-1] if history else {}, {}
        try:
            evaluation = sum(row.get("eval_runtime", 0.0) for row in history)
            timed["step_time"] = (summary["train_runtime"] - evaluation) / summary["step"]
        except (KeyError, TypeError, ZeroDivisionError):
            timed = {}
        if timed:
            history.pop()
            self.log.note("It holds only the whole run's time, so every step is given the mean.")
        for row in history:
            self.add(row | timed if "loss" in row else row)
            if timed and (seconds := row.get("eval_runtime")):
                self.rows.in_order(partial(self.rows.add_evaluation, seconds, {}))
        if timed and not any(row.get("step") == summary["step"] for row in history[-2:]):
            self.add({"step": summary["step"]} | timed)

    def finish(self) -> None:
        self._add_history()
        self.torn += bool(self._is_inside and self._text.strip())
        super().finish()
