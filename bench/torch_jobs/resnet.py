"""Trains torchvision's ResNet-50."""

from typing import Any

import torch
from torchvision.models import resnet50

from bench.torch_jobs import timing, training
from bench.torch_jobs.timing import DEVICE

PIXELS = 224
CLASSES = 1000


def train(scale: float, full_batch: float, timed: float = timing.TIMED) -> None:
    """Nearly all of its memory is activations, so it is the batch that is scaled."""
    batch = timing.scaled(int(full_batch), scale)
    with timing.building(torch.float32):
        model = resnet50(num_classes=CLASSES).to(memory_format=torch.channels_last)

    def forward() -> tuple[Any, Any]:
        pictures = torch.randn(batch, PIXELS, PIXELS, 3, device=DEVICE).permute(0, 3, 1, 2)
        logits, labels = model(pictures), torch.randint(CLASSES, (batch,), device=DEVICE)
        return torch.nn.functional.cross_entropy(logits, labels), logits[0]

    training.train(forward, torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), int(timed))


if __name__ == "__main__":
    timing.main({"train": train})
