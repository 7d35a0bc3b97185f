"""Small packages, and a way to compare their programs with the modules."""

import torch
from helpers import assert_same
from torch import nn
from torch.export import export
from torch.export.pt2_archive._package import package_pt2

IDS = torch.tensor([[1, 5, 9]])


class Part(nn.Module):
    """Calls `function` with itself first. Tensors become its buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_module = isinstance(member, nn.Module)
            (self.add_module if is_module else self.register_buffer)(name, member)
        self.requires_grad_(False)

    def forward(self, x):
        return self.function(self, x)


def save_package(folder, parts, example=IDS, dynamic_shapes=None):
    programs = {
        name: export(
            part,
            (example[name] if isinstance(example, dict) else example,),
            dynamic_shapes=dynamic_shapes,
        )
        for name, part in parts.items()
    }
    package_pt2(str(folder / "package.pt2"), exported_programs=programs)
    return folder / "package.pt2"


def write(m, ids):
    m.calls += 1
    return m.memory.add_(m.table(ids).sum((0, 1))).sum() + m.calls


def three_parts():
    torch.manual_seed(0)
    table, memory = nn.Embedding(1000, 64), torch.randn(64)
    return {
        "write": Part(write, table=table, calls=torch.zeros(()), memory=memory),
        "read": Part(lambda m, ids: m.table(ids) @ m.memory, memory=memory, table=table),
        "plain": Part(lambda m, ids: m.words(ids) * 2, words=table),
    }


def follow(programs, parts, names="read write plain read write read"):
    for name in names.split():
        assert_same(programs[name](IDS), parts[name](IDS))
