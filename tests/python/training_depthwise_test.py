"""The gradient of a depthwise or narrowly grouped filter has a step of its own on the CPU."""

import pytest
import torch
from helpers import export_to_file, report
from torch import nn
from training import assert_gradients


class Loss(nn.Sequential):
    def forward(self, x):
        return super().forward(x).sin().sum()


@pytest.mark.parametrize(
    "shape, options",
    [
        ((3, 19, 9, 11), {"kernel_size": 3, "padding": 1}),
        ((2, 32, 13, 8), {"kernel_size": (5, 3), "stride": 2, "padding": (2, 4)}),
        ((2, 3, 7, 12), {"kernel_size": (1, 4), "dilation": 3, "stride": (2, 3), "padding": 5}),
        ((1, 40, 2, 2), {"kernel_size": 7, "padding": 3}),
        ((2, 5, 1301), {"kernel_size": 4, "padding": 3}),
        ((3, 38, 9, 11), {"kernel_size": 3, "padding": 1, "groups": 19}),
        ((2, 36, 8, 7), {"kernel_size": 3, "stride": 2, "groups": 9}),
        ((2, 40, 33), {"kernel_size": 2, "groups": 5}),
        ((300, 4, 17, 3), {"kernel_size": 2}),
    ],
)
def test_shapes(shape, options):
    torch.manual_seed(0)
    kind, channels = nn.Conv2d if len(shape) == 4 else nn.Conv1d, shape[1]
    module = Loss(
        kind(channels, channels, 1), kind(channels, channels, **{"groups": channels} | options)
    )
    x = torch.randn(shape)
    assert_gradients(module, (x,), tolerance=1e-3)
    steps = report("bench", export_to_file(module, (x,)), "--train", "--runs", 1)["steps"]
    assert "depthwise_gradient" in {step["kernel"] for step in steps}
