"""Remakes the README's picture from the kept recording of a real job: `make screenshot`."""

import sys
import tempfile
from pathlib import Path

from tests.dashboards import homes
from tests.dashboards.browser import chromium, dashboard, drawn, tab

WIDTH = 1200


def main(path):
    with tempfile.TemporaryDirectory() as home:
        homes.add(Path(home), "link-ddp", "ddp-on-a-capped-link")
        with (
            dashboard(home) as url,
            chromium(viewport={"width": WIDTH, "height": 1400}, device_scale_factor=1.5) as window,
            tab(window) as page,
        ):
            page.goto(f"{url}?run=latest")
            drawn(page, "shares")
            last = page.locator("#predictions").bounding_box()
            height = last["y"] + last["height"] + 30
            clip = {"x": 0, "y": 0, "width": WIDTH, "height": height}
            page.screenshot(path=path, clip=clip, full_page=True)


if __name__ == "__main__":
    main(sys.argv[1])
