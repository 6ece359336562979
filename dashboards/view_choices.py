"""Keeps a page's controls in its address, so that Back, a reload and a link show the same view.

The browser writes a change to the address without loading the page again. The server reads the
address only when it builds a page.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dash import Dash, Input, State, dcc, html

from dashboards.pages import parts
from dashboards.pages.parts import Part

LONGEST_TEXT = 200


@dataclass(frozen=True)
class ViewChoice:
    """A control, and the value at which the address leaves it out."""

    control: str
    default: str = ""
    field: str = "value"


@dataclass(frozen=True)
class ViewChoices:
    by_name: Mapping[str, ViewChoice]  # By their names in the address.
    base: str | None = None  # The id of a store with a link, whose keys are written too.

    def restore(self, page: Part, query: Mapping[str, str]) -> tuple[dict[str, str], list[Part]]:
        """Sets the page's controls. Returns their values, and a notice for each that was not."""
        whole: Any = html.Div(page)
        values, notices = {}, []
        for name, choice in self.by_name.items():
            control, value = whole[choice.control], query.get(name, choice.default)[:LONGEST_TEXT]
            if isinstance(control, dcc.Dropdown) and value not in _offered(control):
                said = f"The link's {name}={value} is not a choice here, so it is left out."
                notices.append(parts.notice(said))
                value = choice.default
            setattr(control, choice.field, value)
            values[name] = value
        return values, notices

    def restored(self, page: list[Part], query: Mapping[str, str]) -> list[Part]:
        """Returns the page with its controls set, for one that a callback fills from them."""
        return [*page, *self.restore(page, query)[1]]

    def connect(self, app: Dash) -> None:
        defaults = json.dumps([[name, each.default] for name, each in self.by_name.items()])
        app.clientside_callback(
            f"(...values) => window.dash_clientside.telemetry.writeAddress({defaults}, values)",
            *(Input(each.control, each.field) for each in self.by_name.values()),
            *([State(self.base, "data")] if self.base else []),
            prevent_initial_call=True,
        )


def _offered(dropdown: Any) -> list[str]:
    return [each["value"] for each in dropdown.options]
