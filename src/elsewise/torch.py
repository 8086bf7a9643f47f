"""Counterfactual losses for your own PyTorch training loop. This needs the ``torch`` extra."""

from elsewise.learning.neural.losses import (
    banditnet_loss,
    ips_loss,
    kl_robust_loss,
    log_probability,
    log_smoothing_loss,
    norm_poem_loss,
    poem_loss,
)

__all__ = [
    "banditnet_loss",
    "ips_loss",
    "kl_robust_loss",
    "log_probability",
    "log_smoothing_loss",
    "norm_poem_loss",
    "poem_loss",
]
