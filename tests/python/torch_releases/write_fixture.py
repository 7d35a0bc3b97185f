"""Writes torch-VERSION.pt2 and eager's results for it, with the PyTorch that runs this script."""

import re
from pathlib import Path

import numpy
import torch
from torch import nn


class Tiny(nn.Module):
    """Has each part of the format: weights tied and strided, a constant, state and a keyword."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 4, 3, padding=1)
        self.norm = nn.BatchNorm1d(4)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.first.weight = nn.Parameter(torch.randn(4, 4).t())
        self.second.weight = self.first.weight
        self.offset = torch.arange(4.0)
        self.register_buffer("calls", torch.tensor([3]))

    def forward(self, x, *, gain):
        x = self.first(self.norm(self.conv(x)).relu_().transpose(1, 2))
        x = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        with torch.no_grad():
            self.calls.add_(1)
        y = self.second(x).reshape(x.shape[0], -1, 4) * gain + self.offset
        return {"y": y, "calls": self.calls * 2}


def main():
    torch.manual_seed(0)
    module, gain = Tiny().eval(), torch.randn(4)
    shapes = {"x": {0: torch.export.Dim("batch", max=16)}, "gain": None}
    program = torch.export.export(
        module, (torch.randn(3, 2, 5),), {"gain": gain}, dynamic_shapes=shapes
    )
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes if hasattr(graph, "graph") else ():
            if trace := node.meta.get("stack_trace"):
                node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
    name = "torch-" + re.match(r"\d+\.\d+", torch.__version__)[0]
    torch.export.save(program, Path(__file__).with_name(f"{name}.pt2"))
    x = torch.randn(5, 2, 5)
    with torch.no_grad():
        tensors = {"x": x, "gain": gain, **module(x, gain=gain)}
    numpy.savez(Path(__file__).with_name(f"{name}.npz"), **tensors)


if __name__ == "__main__":
    main()
