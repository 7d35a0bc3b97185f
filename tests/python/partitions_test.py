"""Source partitions, against torch.fx and where they go further."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import report, run_command
from torch import nn
from torch.fx.passes.utils.source_matcher_utils import get_source_partitions


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        return F.gelu(self.norm(self.fc(x)))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        y = self.block(self.block(x))
        left, right = self.head(self.head(y)).chunk(2, 1)
        return torch.cat([right, left], 1), y.max(1)[0]


def save(folder, strict=False, decomposed=False):
    program = torch.export.export(Network().eval(), (torch.randn(2, 4),), strict=strict)
    torch.export.save(program.run_decompositions() if decomposed else program, folder / "model.pt2")
    return folder / "model.pt2"


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("strict", [False, True])
def test_members_agree_with_fx(strict, decomposed, tmp_path):
    path = save(tmp_path, strict, decomposed)
    graph, model = torch.export.load(path).graph, geartrain.load(path)
    sources = [
        nn.Linear,
        nn.BatchNorm1d,
        Block,
        F.gelu,
        torch.cat,
        "linear",
        "gelu",
        "chunk",
        "max",
        "batch_norm",
        "absent",
    ]
    for wanted in [*([source] for source in sources), sources]:
        theirs = {
            source: [[node.name for node in p.nodes] for p in found]
            for source, found in get_source_partitions(graph, wanted).items()
        }
        assert {
            source: [p.nodes for p in found]
            for source, found in model.source_partitions(wanted).items()
        } == theirs


def test_boundaries_filters_and_connections(tmp_path):
    model = geartrain.load(save(tmp_path))
    found = model.source_partitions(["linear", "cat", "chunk"])
    first, _, head, again = found["linear"]
    assert (first.input_nodes, first.output_nodes, first.params) == (
        ["x"],
        ["linear"],
        ["p_block_fc_weight", "p_block_fc_bias"],
    )
    assert found["cat"][0].input_nodes == found["chunk"][0].output_nodes == ["getitem", "getitem_1"]
    assert (head.feeds(again), again.feeds(head), first.feeds(head)) == (True, False, False)
    assert model.source_partitions(["linear", "cat"], lambda node: node.module == "head") == {
        "linear": [head, again],
        "cat": [],
    }
    with pytest.raises(geartrain.Error, match="must be a list"):
        model.source_partitions("linear")


@pytest.mark.parametrize("strict", [False, True])
def test_enclosing_modules_and_repeated_calls(strict, tmp_path):
    found = geartrain.load(save(tmp_path, strict)).source_partitions(
        [Block, nn.Linear], enclosing=True
    )
    assert [len(p.nodes) for p in found[Block]] == [3, 3]
    assert found[Block][0].feeds(found[Block][1])
    assert [len(p.nodes) for p in found[nn.Linear]] == [1] * 4


def test_the_command(tmp_path):
    path = save(tmp_path)
    assert "gelu: 2 partitions" in run_command("inspect", path, "--partitions", "gelu").stdout
    name = "torch.nn.modules.linear.Linear"
    assert len(report("inspect", path, "--partitions", name)["partitions"][name]) == 2
    assert (
        len(report("inspect", path, "--partitions", name, "--enclosing")["partitions"][name]) == 4
    )
