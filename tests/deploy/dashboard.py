"""Grafana's dashboard, and what Grafana does to its queries before it sends them."""

import json
import re

from tests.deploy.files import DEPLOY

DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
GRAFANAS_OWN = {"__rate_interval": "1m", "__range": "3600s", "__interval_ms": "15000"}


def filled(query, variables):
    return re.sub(r"\$(\w+)", lambda found: variables[found[1]], query)
