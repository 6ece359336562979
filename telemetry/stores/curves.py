"""Makes curves of the values that a job reported, going by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from telemetry.run import Curve

# The first that has a word of the name wins.
KINDS = {
    "": r"scale|scaler|norm|runtime|time|second|seconds|std|best",
    "learning-rate": r"lr|learningrate",
    "loss": r"\w*loss|nll|\w*entropy",
    "error": r"error|err|perplexity|ppl|wer|cer|mae|mse|rmse|mape|fid",
    "score": r"acc\d*|accuracy|top\d+|\w*bleu|rouge\w*|chrf|meteor|auc|auroc|f1|precision|recall"
    r"|map|miou|iou|dice|psnr|ssim|r2|score|reward|match|correlation|pearson|spearmanr?|ndcg|mrr",
}
EVALUATION = r"val|valid|validation|eval|evaluation|test|dev"


def curves_of(points: Iterable[tuple[str, bool, float, float]]) -> tuple[Curve, ...]:
    """A point is a name, whether an evaluation gave it, a step and a value. The first one holds."""
    found: dict[tuple[str, bool], dict[float, float]] = defaultdict(dict)
    for name, is_evaluation, step, value in points:
        found[name, is_evaluation].setdefault(step, value)
    curves = []
    for (name, is_evaluation), values in found.items():
        kind = next((kind for kind, words in KINDS.items() if _has_word(name, words)), "")
        if kind:
            steps, ordered = np.array(sorted(values.items()), float).T
            is_evaluation |= _has_word(name, EVALUATION)
            curves.append(Curve(name, kind, is_evaluation, steps, ordered))
    return tuple(curves)


def _has_word(name: str, pattern: str) -> bool:
    words = re.findall(r"[a-z0-9]+", re.sub(r"learning.rate", "lr", name.lower()))
    return any(re.fullmatch(pattern, word) for word in words)
