"""Builds the files that sources read, and looks into the samples that they give."""

from collectors.metrics import METRICS


def write(root, files):
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


class Values:
    """One reading. Every sample must be declared, have its metric's labels, and come once."""

    def __init__(self, samples):
        self.samples = list(samples)
        assert len(dict(self.samples)) == len(self.samples)
        for series, _ in self.samples:
            assert [label for label, _ in series.labels] == sorted(METRICS[series.name].labels)

    def by(self, metric, label, **labels):
        return {dict(series.labels)[label]: value for series, value in self._match(metric, labels)}

    def one(self, metric, **labels):
        """None where the source left the value out."""
        found = self._match(metric, labels)
        assert len(found) <= 1
        return found[0][1] if found else None

    def _match(self, metric, labels):
        return [
            (series, value)
            for series, value in self.samples
            if series.name == metric.name and labels.items() <= set(series.labels)
        ]


def read(source):
    return Values(source.read())
