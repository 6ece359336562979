"""Classifies a logged value by its name: loss, score, error or learning rate."""

import re
from functools import lru_cache

KINDS = {
    "learning-rate": r"lr\d*|l r|learning ?rates?",
    "loss": r"\w*loss(es)?|nll|xent|^cost$|cross entropy|^l [a-z]+",
    "error": r"ppl|perplexity|wer|cer|mae|mse|rmse|err(or)?\d*",
    "score": r"acc\d*|\w*accuracy|\w*auc|auroc|\w*bleu|blue|f1|prec\d*|precision|recall|m?ap\d*"
    r"|m?iou|dice|rouge\w*|top ?[15]|ndcg|psnr|ssim|hit ?rate|reward",
}
NO_CURVE = re.compile(
    r"\b(scale|scaler|weight|time|runtime|second|norm|steps|grad|decay|acc iter)\b"
)
EVALUATION = re.compile(r"\b(val|valid?|validat\w+|eval\w*|test\w*|dev|cv)\b")


def words(name: str) -> str:
    """Normalizes a name: `valLoss`, `val_loss` and `Val/Loss` all give `val loss`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name[:200])
    return " ".join(re.findall(r"[a-z0-9]+", spaced.lower()))


@lru_cache(maxsize=4096)
def curve_kind(name: str) -> str | None:
    plain = words(name)
    if NO_CURVE.search(plain):
        return None
    return next((kind for kind, form in KINDS.items() if re.search(rf"\b({form})\b", plain)), None)


@lru_cache(maxsize=4096)
def is_evaluation(name: str) -> bool:
    return bool(EVALUATION.search(words(name)))
