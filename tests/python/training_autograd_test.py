"""Exported modules get the gradients that autograd gives them."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, export_to_file
from torch import nn
from training import (
    Classifier,
    Formula,
    assert_gradients,
    language_model,
    mlp,
    rows,
    tokens,
    trainer_of,
)

CORNERS = torch.tensor([[-3.0, -1, 0, 0], [0.5, 1, 3, 3], [6, 6, 100, -100]])
INDICES = torch.tensor([[1, 0, 1], [2, 1, 1]])


def without_gradient(x):
    with torch.no_grad():
        scale = x.abs() + 1
    return x * scale


def changed_without_gradient(x):
    y = x * 2
    with torch.no_grad():
        y[0].mul_(3)
    return y


def changed_through_detach(x):
    y = x * 2
    y.detach().mul_(3)
    return y + 1


def changed_through_views(x):
    y = x.clone()
    y[1:, ::2].mul_(x[:2, :2])
    y.diagonal().zero_()
    return y


AT_CORNERS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "hardtanh": F.hardtanh,
    "leaky_relu": F.leaky_relu,
    "hardswish": F.hardswish,
    "hardsigmoid": F.hardsigmoid,
    "softshrink": F.softshrink,
    "elu": F.elu,
    "softplus": F.softplus,
    "mish": F.mish,
    "logsigmoid": F.logsigmoid,
    "abs": torch.abs,
    "clamp": lambda x: x.clamp(0, 3),
    "maximum": lambda x: torch.maximum(x, torch.tensor(0.0)),
    "amax": lambda x: x.amax(1),
    "max": lambda x: x.max(1).values,
    "norm": lambda x: x.reshape(6, 2).norm(dim=1),
    "norm3": lambda x: x.reshape(6, 2).norm(p=3, dim=1),
    "std": lambda x: x.reshape(6, 2).std(dim=1),
    "prod": lambda x: x.prod(0),
    "max_pool": lambda x: F.max_pool1d(x, 2, 1),
    "adaptive_max_pool": lambda x: F.adaptive_max_pool1d(x, 3),
    "padding_idx": lambda x: F.embedding(INDICES, x, padding_idx=2),
    "scale_grad_by_freq": lambda x: F.embedding(INDICES, x, scale_grad_by_freq=True),
    "index_fill": lambda x: x.index_fill(1, INDICES[0], x[1, 1]),
    "index_reduce": lambda x: x.index_reduce(
        0, INDICES[0], x * 2 + x[:, :1], "amax", include_self=False
    ),
    "statistics": lambda x: sum(torch.native_layer_norm(x, [4], None, None, 0.1)),
    "safe_softmax": lambda x: torch.ops.aten._safe_softmax(
        x + torch.tensor([[0], [1], [1]]).log(), 1
    ),
    "detach": lambda x: x * x.detach(),
    "no_grad": without_gradient,
    "write_under_no_grad": changed_without_gradient,
    "write_through_detach": changed_through_detach,
    "write_through_views": changed_through_views,
    "cond": lambda x: torch.cond(x.sum() < 0, lambda a: a.log(), lambda a: a * a, (x,)),
}


@pytest.mark.parametrize("name", AT_CORNERS)
def test_corners_and_cuts_follow_autograd(name):
    assert_gradients(Formula(AT_CORNERS[name], CORNERS.clone()), ())


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ignore_index": 1},
        {"weight": torch.tensor([0.2, 1, 3])},
        {"label_smoothing": 0.2, "ignore_index": 0, "weight": torch.tensor([0.2, 1, 3])},
    ],
)
def test_cross_entropy_honours_its_options(options, reduction):
    torch.manual_seed(0)
    x, target = rows()
    assert_gradients(Classifier(nn.Linear(5, 3), reduction=reduction, **options), (x * 30, target))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_transformer_with_tied_weights(threads):
    module, batch = language_model(width=72), tokens(3, 61)
    assert_gradients(module, batch, trainer_of(module, batch, threads=threads))


def test_a_convolutional_network_and_its_running_statistics():
    torch.manual_seed(0)
    module = Classifier(
        nn.Conv2d(3, 18, 5, 2, 2),
        nn.BatchNorm2d(18),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(18, 18, 3, padding=1, groups=18),
        nn.GroupNorm(3, 18),
        nn.ConvTranspose2d(18, 8, 3, 2, groups=2),
        nn.AvgPool2d(3, 2, 1),
        nn.Conv2d(8, 7, 1, 2),
        nn.InstanceNorm2d(7, affine=True, track_running_stats=True),
        nn.Flatten(),
        nn.LazyLinear(4),
    )
    batch = torch.randn(3, 3, 23, 26), torch.randint(4, (3,))
    module(*batch)
    assert_gradients(module, batch, tolerance=1e-3)


def test_recurrent_layers():
    class Last(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True)

        def forward(self, x):
            return self.lstm(x)[0][:, -1]

    torch.manual_seed(0)
    assert_gradients(Classifier(Last()), (torch.randn(2, 6, 5), torch.tensor([1, 7])))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_gradients_have_the_type_of_their_weights(dtype):
    torch.manual_seed(0)
    x, target = rows()
    assert_gradients(Classifier(nn.Linear(5, 3)).to(dtype), (x.to(dtype), target))


def test_attention_and_the_loss_hold_no_second_large_tensor():
    length = 1024
    trainer = trainer_of(language_model(layers=1), tokens(1, length), threads=1)
    assert trainer.memory()["arena_bytes"] < length * length * 4

    classes = 20_000
    batch = torch.randn(64, 5), torch.randint(classes, (64,))
    trainer = trainer_of(Classifier(nn.Linear(5, classes)), batch, threads=1)
    assert trainer.memory()["arena_bytes"] < 1.2 * 64 * classes * 4


def test_bfloat16_compute_keeps_float32_weights():
    module, batch = language_model(), tokens()
    exact = trainer_of(module, batch).gradients(*batch)[1]
    rounded = trainer_of(module, batch, {"compute_dtype": "bfloat16"}).gradients(*batch)[1]
    for name, gradient in exact.items():
        assert rounded[name].dtype == torch.float32
        assert 1e-4 < (rounded[name] - gradient).norm() / gradient.norm() < 3e-2


def test_dropout_is_fair_repeatable_and_new_in_each_step():
    def masks(seed):
        module = Formula(lambda x: F.dropout(x, 0.25), torch.ones(100, 200))
        trainer = trainer_of(module, (), {"seed": seed})
        mixture = torch.linspace(1, 2, 20_000).reshape(100, 200)
        for _ in range(2):
            loss, gradients = trainer.gradients()
            # The loss is linear, so it shows that both passes dropped the same elements.
            assert loss == pytest.approx(float(gradients["weights.0"].sum()), rel=1e-5)
            yield (gradients["weights.0"] / mixture * 0.75).round(decimals=4)

    first, second = masks(1)
    assert set(first.unique().tolist()) == {0, 1}
    for other in (second, next(masks(2)), first.roll(1, 0), first.roll(1, 1)):
        assert float(first.mean()) == pytest.approx(0.75, abs=0.012)
        assert float((first * other).mean()) == pytest.approx(0.75**2, abs=0.015)
    assert torch.equal(first, next(masks(1)))


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (torch.rand_like, 0.5, 12**-0.5),
        (torch.randn_like, 0, 1),
        (lambda x: torch.empty_like(x).bernoulli_(0.2), 0.2, 0.4),
        (lambda x: torch.bernoulli(torch.full_like(x, 0.2)), 0.2, 0.4),
        (lambda x: torch.empty_like(x).uniform_(-1, 5), 2, 3**0.5),
        (lambda x: torch.empty_like(x).normal_(2, 3), 2, 3),
        (lambda x: F.alpha_dropout(torch.randn_like(x), 0.3, True), 0, 1),
        (lambda x: F.dropout1d(torch.ones_like(x)[..., None], 0.5), 1, 1),
        (lambda x: F.rrelu(-torch.ones_like(x), 0, 1, True), -0.5, 12**-0.5),
    ],
)
def test_random_numbers_have_their_distribution(draw, mean, deviation):
    module = Formula(lambda x: x * draw(x).reshape(x.shape), torch.ones(200, 200))
    gradient = trainer_of(module, ()).gradients()[1]["weights.0"]
    numbers = gradient.flatten() / torch.linspace(1, 2, 40_000)
    assert float(numbers.mean()) == pytest.approx(mean, abs=0.02 * deviation)
    assert float(numbers.std()) == pytest.approx(deviation, rel=0.02)


def test_dropout_is_the_same_on_every_back_end():
    module, batch = language_model(dropout=0.2), tokens(2, 53)
    cpu, reference = (
        trainer_of(module, batch, device=device).gradients(*batch)
        for device in ("cpu", "reference")
    )
    assert_same(cpu[1], reference[1])
    assert abs(cpu[0] - float(language_model()(*batch).detach())) > 1e-3


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(geartrain.Error, match="first result must be its loss"):
        trainer_of(nn.Linear(5, 2), (torch.ones(1, 5),))
    with pytest.raises(geartrain.Error, match="depends on no weight"):
        trainer_of(Function(torch.sum), (torch.ones(3),))
    with pytest.raises(geartrain.Error, match="net.0.weight: the forward pass changes it"):
        trainer_of(Classifier(nn.Embedding(23, 23, max_norm=1.0)), tokens())
    with pytest.raises(geartrain.Error, match=r"run_decompositions\(\) drops detach"):
        geartrain.Trainer(torch.export.export(mlp(), rows()).run_decompositions())
    path = export_to_file(mlp(), rows())
    with pytest.raises(geartrain.Error, match="stage DIFFERENTIATE"):
        geartrain.Trainer(path, config={"disabled_passes": ["autodiff"]})
    with pytest.raises(geartrain.Error, match="optimizer is for training"):
        geartrain.load(path, config={"optimizer": {"type": "sgd"}})
