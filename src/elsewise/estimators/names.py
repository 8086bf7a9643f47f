"""Estimators by name, as in ``--estimator ips:clip=5``."""

from collections.abc import Callable

from elsewise.core.contracts import Estimator
from elsewise.core.specs import build
from elsewise.estimators.formulas import DM, DR, IPS, SNDR, SNIPS
from elsewise.estimators.weights import Clip

AUTO = "auto"


def _clippable(kind: Callable[..., Estimator]) -> Callable[..., Estimator]:
    def create(clip: float | None = None) -> Estimator:
        return kind(None if clip is None else Clip(clip))

    return create


ESTIMATORS: dict[str, Callable[..., Estimator]] = {
    "ips": _clippable(IPS),
    "snips": _clippable(SNIPS),
    "dm": DM,
    "dr": _clippable(DR),
    "sndr": _clippable(SNDR),
}


def parse_estimator(spec: str) -> Estimator:
    return build("estimator", spec, ESTIMATORS)
