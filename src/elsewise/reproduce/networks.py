"""The image networks, and how each is trained."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from elsewise.reproduce import images

N_CLASSES = 10


def _convolution(n_in: int, n_out: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(n_out)]


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *_convolution(1, 16, size=5, stride=2),
        nn.ReLU(inplace=True),
        *_convolution(16, 32, stride=2),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 64),
        nn.BatchNorm1d(64),
        nn.ReLU(inplace=True),
        nn.Linear(64, N_CLASSES),
    )


class _Residual(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.stride, self.n_added = n_out // n_in, n_out - n_in
        first, second = _convolution(n_in, n_out, stride=self.stride), _convolution(n_out, n_out)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *second)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x[:, :, :: self.stride, :: self.stride]
        return (self.body(x) + functional.pad(shortcut, (0, 0, 0, 0, 0, self.n_added))).relu()


def resnet20() -> nn.Module:
    """He, Zhang, Ren and Sun (2016), with their shortcuts that have no parameters."""
    widths = [16] * 4 + [32] * 3 + [64] * 3
    return nn.Sequential(
        *_convolution(3, 16),
        nn.ReLU(inplace=True),
        *map(_Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, N_CLASSES),
    )


def _unchanged(batch: Tensor) -> Tensor:
    return batch


def _shift_and_mirror(batch: Tensor) -> Tensor:
    top, left = torch.randint(9, (2,)).tolist()
    size = batch.shape[-1]
    shifted = functional.pad(batch, (4, 4, 4, 4))[:, :, top : top + size, left : left + size]
    mirrors = torch.rand(len(batch), 1, 1, 1, device=batch.device) < 0.5
    return torch.where(mirrors, shifted.flip(-1), shifted)


@dataclass(frozen=True, kw_only=True)
class Setup:
    read: Callable[[Path | None], tuple[images.Images, images.Images]]
    network: Callable[[], nn.Module]
    epochs: int
    logger_rows: int  # few enough labels to leave the logger weak
    augment: Callable[[Tensor], Tensor] = _unchanged


SETUPS = {
    "fashion-mnist": Setup(read=images.fashion_mnist, network=small_cnn, epochs=8, logger_rows=100),
    "cifar10": Setup(
        read=images.cifar10,
        network=resnet20,
        epochs=200,
        logger_rows=2500,
        augment=_shift_and_mirror,
    ),
}
