"""Tensor parallelism changes no result and no gradient, and leaves each rank its share."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, config_file, export_to_file, report, run_command
from ranks import on_ranks, parts, train
from torch import nn
from torch.export import Dim
from training import Classifier, language_model, tokens

WIDTH = 24


class Attention(nn.Module):
    """Its projections are fused, and there may be fewer keys than queries."""

    def __init__(self, heads, groups, repeat=False, dropout=0.0):
        super().__init__()
        self.sizes = [heads * 4, groups * 4, groups * 4]
        self.qkv, self.out = nn.Linear(WIDTH, sum(self.sizes)), nn.Linear(heads * 4, WIDTH)
        if repeat:
            self.norm, self.slopes = nn.RMSNorm(4), nn.Parameter(torch.randn(heads, 1, 1))
        self.repeat, self.dropout = repeat, dropout

    def forward(self, x):
        q, k, v = (
            p.unflatten(-1, (-1, 4)).transpose(1, 2) for p in self.qkv(x).split(self.sizes, -1)
        )
        if self.repeat:
            k, v = (p[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for p in (k, v))
            bias = self.slopes * torch.arange(x.shape[1])
            y = F.dropout((self.norm(q) @ k.mT + bias).softmax(-1), self.dropout) @ v
        else:
            y = F.scaled_dot_product_attention(q, k, v, None, self.dropout, True, enable_gqa=True)
        return x + self.out(y.transpose(1, 2).flatten(2))


class Gated(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.both, self.down = nn.Linear(WIDTH, 2 * hidden), nn.Linear(hidden, WIDTH)

    def forward(self, x):
        gate, up = self.both(x).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv1d(WIDTH, 15, 3, padding=1), nn.Tanh(), nn.Conv1d(15, WIDTH, 1)
        )

    def forward(self, x):
        return self.net(x.mT).mT


def around(*layers, **loss_options):
    module = Classifier(nn.Embedding(53, WIDTH), *layers, nn.Linear(WIDTH, 53), **loss_options)
    module.net[0].weight = module.net[-1].weight
    return module


def encoder_layer():
    return nn.TransformerEncoderLayer(WIDTH, 6, 30, 0.0, F.gelu, batch_first=True)


# The module, its configuration, and the weights that stay whole on two ranks.
CASES = {
    "grouped": (lambda: around(Attention(4, 2), Gated(17)), {}, ""),
    "repeated": (lambda: around(Attention(4, 2, repeat=True), ignore_index=3), {}, ""),
    "torch_nn": (lambda: around(encoder_layer(), label_smoothing=0.1), {}, None),
    "one_group": (lambda: around(Attention(6, 1), weight=torch.rand(53)), {}, None),
    "odd_heads": (lambda: around(Attention(3, 3)), {}, "net.1.out.weight"),
    "convolutions": (lambda: around(Convolutions()), {}, ""),
    "overridden": (
        lambda: around(nn.Linear(WIDTH, 5), nn.LayerNorm(5), nn.Linear(5, WIDTH), Gated(8)),
        {"tp_columns": ["net.1.weight"], "tp_rows": ["net.3.weight"], "tp_whole": ["net.4"]},
        "",
    ),
    "geared": (
        lambda: around(Attention(4, 2), Gated(16)),
        {
            "shape_handling": [
                {"type": "BATCHSIZE", "gears": [4]},
                {"type": "SEQLEN", "gears": [16]},
            ]
        },
        "",
    ),
}


@pytest.fixture(scope="module")
def exported():
    torch.manual_seed(0)
    shapes = ({0: Dim("b", max=64), 1: Dim("s", max=64)},) * 2
    modules = {name: make() for name, (make, _, _) in CASES.items()}
    return {
        name: (
            module,
            export_to_file(module, tokens(), dynamic_shapes=shapes if name == "geared" else None),
        )
        for name, module in modules.items()
    }


@pytest.mark.parametrize("count", [2, 3])
def test_gradients_are_those_of_eager(exported, count):
    batch = tokens()[0] * 2, tokens()[1] * 2 + 1
    steps = [parts(batch, count, count)]
    jobs = [
        (path, {"tp_size": count, **CASES[name][1]}, steps) for name, (_, path) in exported.items()
    ]
    for reports in on_ranks(count, train, jobs):
        for (module, _), found in zip(exported.values(), reports, strict=True):
            module.zero_grad()
            loss = module(*batch)
            loss.backward()
            assert found["results"][0][0] == pytest.approx(loss.item(), rel=1e-5)
            for name, weight in module.named_parameters():
                assert_same(found["state"][name], weight, 0)
                if weight.grad is not None:
                    assert_same(found["results"][0][1][name], weight.grad, 2e-4)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][2] is not None])
def test_what_stays_whole_is_reported(exported, name):
    _, config, whole = CASES[name]
    chosen = "--train", "--config", config_file({"tp_size": 2, **config})
    warning = run_command("memory", exported[name][1], *chosen).stderr
    assert warning.partition("whole on every rank: ")[2].strip().endswith(whole)
    assert bool(warning) == bool(whole), warning


def test_each_pair_takes_one_all_reduce_each_way(exported):
    def collectives(*flags):
        chosen = *flags, "--config", config_file({"tp_size": 2})
        steps = report("memory", exported["grouped"][1], *chosen)["plans"][0]["steps"]
        return [step["op"] for step in steps if step["op"].startswith("all_")]

    # The embedding and two pairs, and then the loss's maximum, sum and pick.
    assert collectives() == ["all_reduce"] * 6
    # On the way back: the sum of the loss, the head and two pairs.
    assert collectives("--train") == ["all_reduce"] * 10


def test_dropout_draws_what_one_rank_draws():
    module = around(Attention(4, 2, dropout=0.3), Attention(4, 2, True, 0.3), nn.Dropout(0.3))
    batch = tokens()
    path = export_to_file(module, batch)
    loss, gradients = geartrain.Trainer(path).gradients(*batch)
    for (found,) in on_ranks(2, train, [(path, {"tp_size": 2}, [parts(batch, 2, 2)])]):
        assert found["results"][0][0] == pytest.approx(loss, rel=1e-5)
        assert_same([found["results"][0][1][name] for name in gradients], list(gradients.values()))


def test_groups_serve_their_own_requests():
    def serve(rank, path, requests):
        gears = [{"type": "BATCHSIZE", "gears": [2]}]
        config = {"enable_mpi": True, "tp_size": 2, "shape_handling": gears}
        model = geartrain.load(path, config=config)
        answers = [model(ids) for ids in requests[rank // 2]]
        problems = []
        for ids in (requests[0][0] * 0 + 23, requests[0][0] * 0 + rank % 2):
            try:
                model(ids)
            except geartrain.Error as error:
                problems.append(str(error))
        return answers, problems, model.memory()["weights_bytes"]

    module = language_model(width=64).net.eval()
    path = export_to_file(module, tokens()[:1], dynamic_shapes=({0: Dim("b", max=64)},))
    requests = [[tokens(5)[0]], [tokens(size)[0] for size in (1, 2, 3)]]
    arrays = [[ids.numpy() for ids in group] for group in requests]
    whole = geartrain.load(path).memory()["weights_bytes"]
    for rank, (answers, problems, held) in enumerate(on_ranks(4, serve, path, arrays)):
        assert_same(answers, [module(ids) for ids in requests[rank // 2]])
        assert "out of range" in problems[0]
        assert "must have the same inputs" in problems[1]
        assert held < 0.7 * whole


def serve(rank, path, requests):
    from concurrent.futures import ThreadPoolExecutor

    model = geartrain.load(path, config={"enable_mpi": True, "tp_size": 2})

    def converse(steps):
        session = model.session()
        return [session(x) for x in steps]

    order = slice(None, None, -1 if rank else 1)
    with ThreadPoolExecutor(len(requests)) as threads:
        return list(threads.map(converse, requests[order]))[order]


class Remembering(Gated):
    def __init__(self):
        super().__init__(16)
        self.register_buffer("total", torch.zeros(1, WIDTH))

    def forward(self, x):
        self.total += x
        return super().forward(self.total)


def test_threads_take_turns_in_any_order():
    module, common = Remembering(), torch.randn(1, WIDTH)
    path = export_to_file(module, (common,))
    # Only their sessions tell the later calls apart.
    requests = [[torch.randn(1, WIDTH), *[common] * 9] for _ in range(6)]
    wanted = []
    for steps in requests:
        module.total.zero_()
        wanted.append([module(x).detach() for x in steps])
    for found in on_ranks(2, serve, path, [[x.numpy() for x in steps] for steps in requests]):
        assert_same(found, wanted)
