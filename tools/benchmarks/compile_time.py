"""How the time to import and compile a .pt2 file grows from 10,000 nodes to 100,000.

    python tools/benchmarks/compile_time.py [FOLDER]

PyTorch would take minutes to export so many, so one exported block is repeated in the file.
"""

import json
import re
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import geartrain
import torch


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x + self.linear(x).tanh() * 0.5).softmax(-1)


def repeat(program: Any, nodes: int) -> None:
    """Chains copies of the graph, each of which reads the one before as x."""
    graph = program["graph_module"]["graph"]
    names = [node["name"] for node in graph["nodes"]]
    block = json.dumps(graph["nodes"])
    own = re.compile(f'"name": "(x|{"|".join(names)})"(?=}}|$)')
    graph["nodes"], previous, count = [], "x", nodes // len(names)
    for copy in range(count):
        renamed = {name: name if copy == count - 1 else f"{name}_{copy}" for name in names}
        graph["tensor_values"].update(
            {new: graph["tensor_values"]["x"] for new in renamed.values()}
        )
        parts = own.split(block)
        parts[1::2] = [f'"name": "{renamed.get(name, previous)}"' for name in parts[1::2]]
        graph["nodes"] += json.loads("".join(parts))
        previous = renamed[names[-1]]


def write(block: Path, nodes: int) -> Path:
    path = block.with_name(f"{nodes}.pt2")
    with zipfile.ZipFile(block) as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(content)
                repeat(program, nodes)
                content = json.dumps(program).encode()
            archive.writestr(name, content)
    return path


def load_seconds(path: Path) -> float:
    start = time.perf_counter()
    model = geartrain.load(path)
    seconds = time.perf_counter() - start
    del model
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        block = Path(sys.argv[1] if len(sys.argv) > 1 else scratch) / "block.pt2"
        torch.export.save(torch.export.export(Block(), (torch.randn(2, 8),)), block)
        paths = [write(block, nodes) for nodes in (10_000, 100_000)]
        rounds = [[load_seconds(path) for path in paths] for _ in range(5)]
    small, large = map(min, zip(*rounds, strict=True))
    print(f"10,000 nodes {small:.2f} s, 100,000 nodes {large:.2f} s: {large / small:.1f} times")


if __name__ == "__main__":
    main()
