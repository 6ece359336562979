"""Samples as a scraper reads them.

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
class _Numbered(Collector):
    """Each series has its place in the list for a value."""

    node: str
    series: tuple[Series, ...]

    def collect(self) -> Iterator[Family]:
        grouped: defaultdict[Metric, list[int]] = defaultdict(list)
        for place, series in enumerate(self.series):
            # Only the histogram's parts go by names that are not declared.
            grouped[METRICS.get(series.name, STEP_DURATION)].append(place)
        for metric, places in grouped.items():
            kind = "histogram" if metric is STEP_DURATION else "gauge"
            name = metric.name.removesuffix("_total")
            family = Family(name, metric.help, "counter" if metric.is_counter else kind)
            for place in places:
                own, labels = self.series[place]
                family.add_sample(own, {NODE: self.node} | {k: v for k, v in labels if v}, place)
            yield family


@lru_cache(maxsize=3)
def _layout(accept: str, node: str, series: tuple[Series, ...]) -> tuple[str, list[int], str]:
    """A template, the series that fills each of its blanks, and the content type."""
    try:
        encode, content_type = choose_encoder(accept)
    except (ValueError, TypeError):  # It asks for a version that is not one.
        encode, content_type = choose_encoder("")
    lines, places = encode(_Numbered(node, series)).decode().replace("%", "%%").split("\n"), []
    for number, line in enumerate(lines):
        if line and not line.startswith("#"):
            start, _, place = line.rpartition(" ")
            lines[number] = f"{start} %s"
            places.append(int(float(place)))
    return "\n".join(lines), places, content_type


def page(accept: str, node: str, samples: Mapping[Series, float]) -> tuple[bytes, str]:
    """The body and its content type, for a request's Accept header."""
    template, places, content_type = _layout(accept, node, tuple(samples))
    values = list(map(floatToGoString, samples.values()))
    return (template % tuple(values[place] for place in places)).encode(), content_type
