"""Renders samples in Prometheus's text format or as OpenMetrics.

Escaping names and labels is most of a scrape's cost. So prometheus-client lays a page out once for
each set of series, and scrapes only fill in the values.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from prometheus_client.core import Metric as Family
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from collectors.metrics import METRICS, Metric, Series
from collectors.run_metrics import NODE, STEP_DURATION


@dataclass
class _IndexedSeries(Collector):
    """Gives each series its index in `series` as its value, to find it in the encoded text."""

    node: str
    series: tuple[Series, ...]

    def collect(self) -> Iterator[Family]:
        grouped: defaultdict[Metric, list[int]] = defaultdict(list)
        for index, series in enumerate(self.series):
            # Only the histogram's parts go by names that are not declared.
            grouped[METRICS.get(series.name, STEP_DURATION)].append(index)
        for metric, indexes in grouped.items():
            kind = "histogram" if metric is STEP_DURATION else "gauge"
            name = metric.name.removesuffix("_total")
            family = Family(name, metric.help, "counter" if metric.is_counter else kind)
            for index in indexes:
                own, labels = self.series[index]
                family.add_sample(own, {NODE: self.node} | {k: v for k, v in labels if v}, index)
            yield family


@lru_cache(maxsize=3)
def _layout(accept: str, node: str, series: tuple[Series, ...]) -> tuple[str, list[int], str]:
    """Returns a template, the index of the series for each placeholder, and the content type."""
    try:
        encode, content_type = choose_encoder(accept)
    except (ValueError, TypeError):  # The header's version is malformed.
        encode, content_type = choose_encoder("")
    lines, indexes = (
        encode(_IndexedSeries(node, series)).decode().replace("%", "%%").split("\n"),
        [],
    )
    for number, line in enumerate(lines):
        if line and not line.startswith("#"):
            start, _, index = line.rpartition(" ")
            lines[number] = f"{start} %s"
            indexes.append(int(float(index)))
    return "\n".join(lines), indexes, content_type


def page(accept: str, node: str, samples: Mapping[Series, float]) -> tuple[bytes, str]:
    """Returns the body and its content type, for a request's Accept header."""
    template, indexes, content_type = _layout(accept, node, tuple(samples))
    values = list(map(floatToGoString, samples.values()))
    return (template % tuple(values[index] for index in indexes)).encode(), content_type
