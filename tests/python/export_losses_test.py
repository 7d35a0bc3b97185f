"""What torch.export leaves out of a file: each case is right, or refused."""

import collections
import copy
import dataclasses
import io
import zipfile

import geartrain
import pytest
import torch
from helpers import Function, assert_same, export_to_file, run_command
from torch import nn
from torch.export import Dim
from torch.utils import _pytree

rand = torch.randn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient


class Rectified(Rounded):
    @staticmethod
    def forward(context, x):
        return nn.ReLU()(x)


class Spike(Rounded):
    @staticmethod
    def forward(context, x):
        return (x.detach() > 0).float()


class Filled(Rounded):
    @staticmethod
    def forward(context, x):
        y = torch.zeros(x.shape)
        y[:, :2].copy_(x[:, :2] > 0)
        return y


class Same(Rounded):
    @staticmethod
    def forward(context, x):
        return x


class Viewed(Rounded):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)


class WithoutGrad(Rounded):
    @staticmethod
    def forward(context, x):
        with torch.no_grad():
            return x.round()


class Unnamed(Rounded):
    forward = staticmethod(lambda context, x: x.round())


class Through(nn.Module):
    """A loss with `middle` between two layers."""

    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 3), middle, nn.Linear(3, 3)

    def forward(self, x):
        y = self.middle(self.first(x), x)
        with torch.no_grad():
            scale = x.abs().sum()
        return (self.last(y) * scale).square().mean()


class CallsUnnamed(nn.Module):
    def forward(self, y, x):
        return Unnamed.apply(y)


class Swish(nn.Module):
    def forward(self, y, *_):
        return y * y.sigmoid()


class Derived(Swish):
    def forward(self, y, x):
        return super().forward(y) + Swish()(x + y) + nn.Tanh()(y)


class ByName(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, y, x):
        return self.inner.forward(y, x)


class OnData(nn.Module):
    def forward(self, y, x):
        return Rounded.apply(x) * y


class Wrapper(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.swish, self.gain = function, Swish(), nn.Parameter(rand(3))

    def forward(self, y, x):
        return self.function(self, y)


def plain_forward(then):
    def forward(module, y):
        y = y * module.gain
        return then(module.swish(y)).sin()

    return forward


def with_hook(register):
    layer = nn.Linear(3, 3)
    register(layer)
    module = Through(lambda y, x: module.layer(y))
    module.layer = layer
    return module


def in_a_branch(function):
    return lambda y, x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: function(y), (y,))


def without_gradients(y, x):
    with torch.no_grad():
        z = Rounded.apply(y)
    return y * z


LOST = {
    **{
        kind.__name__: lambda kind=kind: Through(lambda y, x: kind.apply(y))
        for kind in (Rounded, Rectified, Spike, Filled, Same, Viewed, WithoutGrad)
    },
    "unnamed": lambda: Through(CallsUnnamed()),
    "called_by_name": lambda: Through(ByName(Function(lambda y, x: Rounded.apply(y)))),
    "in_a_wrapper": lambda: Through(Wrapper(lambda module, y: Rounded.apply(y * module.gain))),
    "in_a_plain_forward": lambda: Through(Wrapper(plain_forward(Rounded.apply))),
    "in_a_branch": lambda: Through(in_a_branch(Rounded.apply)),
    "in_a_forward_hook": lambda: with_hook(
        lambda layer: layer.register_forward_pre_hook(lambda _, args: Rounded.apply(args[0]))
    ),
    "backward_hook": lambda: with_hook(
        lambda layer: layer.register_full_backward_hook(lambda _, to, __: (-to[0],))
    ),
}
STRICT = ("Rounded", "Spike", "Same", "unnamed", "in_a_branch")


@pytest.mark.parametrize(
    ("name", "strict"), [*((name, False) for name in LOST), *((name, True) for name in STRICT)]
)
def test_a_backward_that_export_drops_is_refused(name, strict):
    module, x = LOST[name](), rand(2, 3)
    path = export_to_file(module, (x,), strict=strict)
    with pytest.raises(geartrain.Error, match="torch.autograd.Function"):
        geartrain.Trainer(path)
    assert_same(geartrain.load(path)(x), module(x))


def test_so_is_one_in_a_strict_export_without_gradients():
    with torch.no_grad():
        path = export_to_file(LOST["Rounded"](), (rand(2, 3),), strict=True)
    with pytest.raises(geartrain.Error, match="torch.autograd.Function"):
        geartrain.Trainer(path)


def test_a_hook_on_a_weight_is_refused():
    module = Through(Swish())
    module.first.bias.register_hook(torch.neg)
    with pytest.raises(geartrain.Error, match="'first.bias' has a gradient hook"):
        geartrain.Trainer(torch.export.export(module, (rand(2, 3),)))


KEPT = {
    "branches": in_a_branch(torch.cos),
    "base_class_and_modules_made_on_the_spot": Derived(),
    "module_called_by_name": ByName(Swish()),
    "plain_function_named_forward": Wrapper(plain_forward(torch.cos)),
    "function_on_data": OnData(),
    "function_on_a_detached_value": lambda y, x: y * Rounded.apply(y.detach()),
    "function_that_is_then_detached": lambda y, x: y * Same.apply(y).detach(),
    "function_that_is_only_compared": lambda y, x: y * (Rounded.apply(y) > 0),
    "function_without_gradients": without_gradients,
}


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", KEPT)
def test_what_no_gradient_passes_through_is_trained(name, strict):
    module, x = Through(copy.deepcopy(KEPT[name])), rand(2, 3)
    gradients = geartrain.Trainer(export_to_file(module, (x,), strict=strict)).gradients(x)[1]
    module(x).backward()
    for key, weight in module.named_parameters():
        assert_same(gradients[key], weight.grad)


TWINS = "had one example tensor.*separate tensor for each"
Pair = collections.namedtuple("Pair", "a b")
_pytree._register_namedtuple(Pair, serialized_type_name="export_losses_test.Pair")


@dataclasses.dataclass
class Fields:
    a: torch.Tensor
    b: torch.Tensor


torch.export.register_dataclass(Fields, serialized_type_name="export_losses_test.Fields")


class Opaque:
    def __init__(self, a, b):
        self.parts = [a, b]


_pytree.register_pytree_node(
    Opaque,
    lambda x: (x.parts, None),
    lambda parts, _: Opaque(*parts),
    serialized_type_name="export_losses_test.Opaque",
    flatten_with_keys_fn=lambda x: ([(_pytree.SequenceKey(i), x.parts[i]) for i in (0, 1)], None),
)


class Difference(nn.Module):
    def forward(self, *args, **kwargs):
        a, b = (x for x in _pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
        return a - 2 * b


NESTINGS = {
    "positional": lambda a, b: ((a, 3, b), {}),
    "keyword": lambda a, b: ((a,), {"scale": None, "labels": b}),
    "containers": lambda a, b: (([{7: a}], collections.OrderedDict(x=(b,))), {}),
    "named_tuple": lambda a, b: ((Pair(a, b),), {}),
    "dataclass": lambda a, b: ((Fields(a, b),), {}),
    "other_class": lambda a, b: ((Opaque(a, b),), {}),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_inputs_with_one_example_must_be_equal(name):
    nest, x = NESTINGS[name], rand(2, 3)
    model = geartrain.load(torch.export.export(Difference(), *nest(x, x)))
    y = rand(2, 3).index_fill(1, torch.tensor(1), torch.nan)
    args, kwargs = nest(y, y.clone())
    assert_same(model(*args, **kwargs), -y)
    args, kwargs = nest(x, x.index_put((torch.tensor(1), torch.tensor(2)), torch.tensor(9.0)))
    for run in (model, model.session()):
        with pytest.raises(geartrain.Error, match=TWINS):
            run(*args, **kwargs)


def test_an_unread_input_with_its_own_example_is_free():
    x = rand(3)
    model = geartrain.load(export_to_file(Function(lambda a, b, c: a * 2), (x, x[:], x.clone())))
    assert_same(model(x, rand(3), rand(3)), x * 2)


def test_one_example_for_a_changed_input_refuses_every_call():
    x = rand(3)
    model = geartrain.load(export_to_file(Function(lambda a, b: a.add_(1) * b), (x, x)))
    with pytest.raises(geartrain.Error, match=TWINS):
        model(x, x.clone())


class NextToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 9)

    def forward(self, input_ids, labels):
        return nn.functional.cross_entropy(self.table(input_ids).mT, labels)


@pytest.mark.parametrize("strict", [False, True])
def test_labels_that_were_the_inputs_in_training_with_gears(strict):
    module, ids = NextToken(), torch.randint(9, (3, 5))
    sizes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * 2
    path = export_to_file(module, (ids, ids), dynamic_shapes=sizes, strict=strict)
    rules = [{"type": "BATCHSIZE", "gears": [4]}, {"type": "SEQLEN", "gears": [8], "value": 1}]
    trainer = geartrain.Trainer(path, config={"shape_handling": rules, "strict_gears": True})
    assert trainer.gradients(ids, ids.clone())[0] == pytest.approx(module(ids, ids).item())
    with pytest.raises(geartrain.Error, match="'input_ids' and 'labels' " + TWINS):
        trainer.gradients(ids, ids.roll(1))
    run_command("run", path, "--random-inputs")


def test_a_batch_with_equal_inputs_is_still_split():
    x = rand(2, 3)
    path = export_to_file(Function(lambda a, b: a - 2 * b), (x, x))
    model, y = geartrain.load(path, config={"shape_handling": []}), rand(5, 3)
    assert_same(model(y, y.clone()), -y)
    with pytest.raises(geartrain.Error, match=TWINS):
        model(y, torch.cat([y[:4], y[:1]]))


def with_entry(archive, suffix, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return result.getvalue()


def test_the_samples_pickle_is_scanned_and_never_run(tmp_path):
    x = rand(3)
    path = export_to_file(Function(torch.sub), (x, x))
    original, mark = path.read_bytes(), tmp_path / "mark"

    def load(change):
        samples = lambda saved: with_entry(saved, "data.pkl", change)  # noqa: E731
        path.write_bytes(with_entry(original, "sample_inputs/model.pt", samples))
        return geartrain.load(path)

    makes_a_folder = b"cos\nmkdir\nX" + len(bytes(mark)).to_bytes(4, "little") + bytes(mark)
    with pytest.raises(geartrain.Error, match=TWINS):
        load(lambda pickle: makes_a_folder + b"\x85R0" + pickle)(x, -x)
    assert not mark.exists()
    for damage in (lambda pickle: pickle[:-9], lambda _: b"h\x05.", lambda _: b"N(0t."):
        with pytest.raises(geartrain.Error, match="sample_inputs/model.pt: its pickle"):
            load(damage)


def write_to_the_reshaped(x):
    y = x * 2
    y.reshape(-1).add_(1)
    return y


def write_to_the_original(x):
    y = x * 2
    flat = y.flatten()
    y.zero_()
    return flat


def write_to_the_converted(x):
    y = x * 2
    y.to(memory_format=torch.contiguous_format).add_(1)
    return y


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.contiguous().add_(1) + x,
        lambda x: x.reshape(-1).add_(1).sum() + x,
        lambda x: x.as_strided((2, 2), (1, 2)) * 1,
        write_to_the_reshaped,
        write_to_the_original,
        write_to_the_converted,
    ],
)
def test_strides_that_decided_between_view_and_copy_must_stay(function, transposed):
    def laid_out(rows, transposed):
        return rand(3, rows).T if transposed else rand(rows, 3)

    example, sizes = laid_out(4, transposed), (({0: Dim.AUTO},),)
    model = geartrain.load(export_to_file(Function(function), (example,), dynamic_shapes=sizes))
    x = laid_out(5, transposed)
    mine = x.clone()
    assert_same((model(mine), mine), (function(x), x))
    with pytest.raises(geartrain.Error, match="has the strides .* export with an example"):
        model(laid_out(5, not transposed))


def test_other_strides_are_taken_where_no_write_can_show_them():
    def function(x, changed):
        y = (x * 2).relu_()
        return y.flatten().add_(1) + x.reshape(-1) + changed.add_(1)

    model = geartrain.load(export_to_file(Function(function), (rand(4, 3), rand(12))))
    x = rand(3, 4).T
    assert_same(model(x, torch.ones(12)), function(x, torch.ones(12)))


@pytest.mark.parametrize(
    ("filler", "message"),
    [
        (lambda: b" " * (128 << 20) + b"0", "the limit is 134217728"),
        (lambda: b"[" + b"[[[[]]]]," * 1_700_000 + b"0]", "more than 8000000 values"),
        (lambda: b"[" + b"0," * 1_500_000 + b"0]", "more than 1500000 items"),
    ],
)
def test_json_that_would_take_gigabytes_is_refused(filler, message):
    path = export_to_file(nn.ReLU(), (rand(1),))
    longer = lambda text: b'{"more":' + filler() + b"," + text[1:]  # noqa: E731
    path.write_bytes(with_entry(path.read_bytes(), "models/model.json", longer))
    with pytest.raises(geartrain.Error, match=f"models/model.json has .*{message}"):
        geartrain.load(path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"weights": {"w": torch.zeros(()).expand(99999, 99999)}}, "'weights.w' cannot be an"),
        ({"recompute": range(10**30)}, "100,000 values once it reaches 'recompute'"),
        ({"weights": nn.ReLU()}, "'weights' cannot be of the type ReLU"),
        ({"weights_prefix": float("nan")}, "weights_prefix must be finite"),
        ({"plugin_options": {"cpu": {"x": float("inf")}}}, "plugin_options.cpu.x must be finite"),
    ],
)
def test_a_configuration_of_the_wrong_type_is_refused_by_its_key(config, message):
    with pytest.raises(geartrain.Error, match=message):
        geartrain.load("never read.pt2", config=config)
