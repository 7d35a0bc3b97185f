"""What holds for every accelerator, checked against the double of its libraries."""

import concurrent.futures
import copy
import gc
import re
import subprocess
import sys

import double
import geartrain
import numpy
import pytest
import torch
from double import DEVICE, load
from helpers import Function, assert_same, config_file, export_to_file, ir_file, report, run_command
from packages import follow, save_package, three_parts
from ranks import on_ranks, parts, train, try_on_ranks
from small_models import build, padded
from torch import nn
from torch.export import Dim
from training import (
    ADAMW,
    Classifier,
    assert_gradients,
    assert_state,
    language_model,
    mlp,
    rows,
    tokens,
    torch_optimizer,
    trainer_of,
)

DOUBLING = "%x = input : f32[5] %y = add(%x, %x) output(%y)"
CLIPPED = {"optimizer": ADAMW, "max_grad_norm": 0.5}
FIVE = numpy.arange(5, dtype="float32")


def fallbacks(path, **config):
    found = report("check", path, "--device", DEVICE, "--config", config_file(config))
    return [node["op"] for node in found["fallback"]]


@pytest.mark.parametrize("name", ["bert", "llama", "resnet", "mobilenet", "gpt2", "vit"])
def test_models_match_with_no_fallback(name):
    module, args = build(name)
    path = export_to_file(module, args)
    assert fallbacks(path) == []
    model = load(path)
    want = geartrain.load(path, device="cpu")(*args)
    assert_same(want, module(*args))
    # The first call enqueues, the second may record, and the third replay.
    for _ in range(3):
        assert_same(model(*args), want)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_half_types_are_as_close_to_float32_as_eager(name, dtype):
    module, args = build(name)
    exact = module(*args)
    module, args = (
        module.to(dtype),
        tuple(a.to(dtype) if a.is_floating_point() else a for a in args),
    )
    path = export_to_file(module, args)
    assert fallbacks(path) == []
    assert (load(path)(*args) - exact).norm() < 2 * (module(*args) - exact).norm()


def test_gears_bound_the_plans():
    module, args = build("bert")
    shapes = torch.export.ShapesCollection()
    for arg in args:
        shapes[arg] = {0: Dim("batch"), 1: Dim("length", max=64)}
    rules = [
        {"type": "BATCHSIZE", "dimensions": [0], "gears": [2]},
        {"type": "SEQLEN", "dimensions": [1], "gears": [4, 8]},
    ]
    model = load(export_to_file(module, args, dynamic_shapes=shapes), shape_handling=rules)
    for batch, length in [(1, 3), (2, 4), (2, 5), (3, 7), (1, 8)]:
        other = padded(batch, length)
        assert_same(model(*other), module(*other))
    assert model.stats()["plans_compiled"] == 2


def test_what_it_lacks_runs_on_the_host_and_is_listed():
    module = Function(lambda x: torch.linalg.matrix_exp(x @ x).tanh())
    x = torch.randn(3, 3) / 2
    path = export_to_file(module, (x,))
    model = load(path)
    for _ in range(3):
        assert_same(model(x), module(x))
    absent = report("check", path, "--device", DEVICE, env=double.environment(DEVICES=0))
    assert [node["op"] for node in absent["fallback"]] == ["matrix_exp"]


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, ids):
        return self.total.add_(self.table(ids).sum(0)) * 2


@pytest.mark.parametrize("stray", [5, -1, 2**40])
def test_a_stray_index_is_an_error_that_leaves_the_model_as_it_was(stray):
    module, ids = Lookup().requires_grad_(False), torch.tensor([1, 4])
    model = load(export_to_file(copy.deepcopy(module), (ids,)))
    for _ in range(3):
        with pytest.raises(geartrain.Error, match=f"embedding.*index {stray} is out of range"):
            model(torch.tensor([0, stray]))
        assert_same(model(ids), module(ids))


def test_sessions_have_their_own_state_on_the_device():
    module, ids = Lookup().requires_grad_(False), torch.tensor([1, 4])
    model = load(export_to_file(copy.deepcopy(module), (ids,)))
    first, second = module(ids), module(ids)
    session = model.session()
    assert_same([model(ids), session(ids), session(ids)], [first, first, second])
    session.reset()
    assert_same([session(ids), model(ids)], [first, second])
    twin = session.copy()
    assert_same([twin(ids), session(ids)], [second, second])


def test_the_programs_of_a_package_share_weights_and_state_on_the_device(tmp_path):
    parts = three_parts()
    package = geartrain.load_package(save_package(tmp_path, parts), DEVICE)
    session = package.session()
    follow(session, parts)
    follow(session.copy(), parts)
    follow(package, three_parts())
    assert package.memory()["weights_bytes"] < 1.05 * parts["read"].table.weight.nbytes


def test_verify_runs_on_the_device():
    module, args = build("bert")
    run_command(
        "run", export_to_file(module, args), "--random-inputs", "--verify", "--device", DEVICE
    )


def test_inputs_may_be_strided_or_changed():
    module = Function(lambda x, y: x.mul_(2) + y)
    x, y = torch.randn(4, 6).t(), torch.randn(6, 8)[:, ::2]
    model = load(export_to_file(module, (x.clone(), y)))
    theirs = x.clone()
    assert_same((model(x, y), x), (module(theirs, y), theirs))


def test_threads_share_a_model():
    model = load(ir_file(DOUBLING))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: model(FIVE + i), range(64)))
    assert all((result == 2 * (FIVE + i)).all() for i, result in enumerate(results))


def test_running_out_of_memory_gives_the_planned_and_the_free_bytes():
    model = load(
        ir_file(
            "%x = input : f32[300, 1] %y = matmul(%x, %x) {transpose_b = 1} "
            "%z = matmul(%y, %x) output(%z)"
        )
    )
    x = numpy.ones((300, 1), "float32")
    gc.collect()
    pattern = rf"arena of {model.memory()['arena_bytes']} bytes.* \d+ of 100000 free"
    with double.setting("CAPACITY", 100_000, 2**34), pytest.raises(geartrain.Error, match=pattern):
        model(x)
    assert (model(x) == 300).all()


def test_device_helpers():
    assert geartrain.current_device() == DEVICE
    assert geartrain.current_device(f"{DEVICE}:1") == f"{DEVICE}:1"
    assert (geartrain.device_count(), geartrain.device_count("cpu")) == (2, 1)
    with pytest.raises(geartrain.Error, match="does not exist: its back end has 2"):
        geartrain.current_device(f"{DEVICE}:2")
    chosen = on_ranks(3, device_of_rank)
    assert chosen == [DEVICE, f"{DEVICE}:1", DEVICE]


def test_auto_loads_onto_the_cpu_and_says_once_how_to_ask_for_the_device():
    load_twice = (
        f"print(*(geartrain.load({str(ir_file(DOUBLING))!r}).stats()['device'] for _ in 'ab'))"
    )
    command = [sys.executable, "-c", f"import geartrain; {load_twice}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["cpu", "cpu"]
    assert done.stderr.count(f'pass device="{DEVICE}" or --device {DEVICE}') == 1
    # The command may start the driver, but takes no back end that is untested on hardware.
    assert report("devices")["default"] == {"cuda": "cuda", "npu": "cpu"}[DEVICE]


def device_of_rank(rank):
    return geartrain.current_device()


def test_an_absent_device_is_never_replaced():
    path, absent = ir_file(DOUBLING), double.environment(DEVICES=0)
    done = run_command("run", path, "--random-inputs", "--device", DEVICE, env=absent, exit_code=1)
    assert f"device '{DEVICE}' does not exist" in done.stderr
    assert report("devices", env=absent)["default"] == "cpu"


def test_a_failure_of_each_call_in_turn_is_named_and_leaks_nothing():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(12, 4), nn.Softmax(1))
    x = torch.randn(1, 2, 4, 4)
    path, want = export_to_file(module, (x,)), module(x)

    def use():
        try:
            model = geartrain.load(path, device=DEVICE)
            for _ in range(2):
                assert_same(model(x), want)
        except geartrain.Error as error:
            return str(error)
        return None

    assert use() is None
    gc.collect()
    start = double.calls()
    use()
    count = double.calls() - start
    errors = 0
    for turn in range(1, count + 1):
        before = double.live_objects()
        with double.setting("FAIL_AT", double.calls() + turn):
            message = use()
            leaked = double.live_objects() - before
        function = double.library.DoubleFailedCall().decode()
        errors += message is not None
        assert message is None or f"{function} failed" in message
        assert leaked == 0 or re.search("Destroy|Free|Unload", function), function
    assert errors > count / 2


def convolutional():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(3, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
    ]
    layers += [nn.Conv2d(4, 6, 3, stride=2, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return Classifier(*layers), (torch.randn(2, 3, 10, 10), torch.tensor([1, 5]))


JOBS = {
    "mlp": lambda: (mlp(), rows()),
    "transformer": lambda: (language_model(layers=1), tokens(5, 15)),
    "convolutional": convolutional,
}


@pytest.mark.parametrize("name", JOBS)
def test_gradients_match_with_no_fallback(name):
    module, batch = JOBS[name]()
    assert fallbacks(export_to_file(module, batch), optimizer=ADAMW) == []
    assert_gradients(module, batch, trainer_of(module, batch, device=DEVICE))


def test_training_steps_match_and_resume(tmp_path):
    module = language_model(layers=1)
    trainer, resumed = (trainer_of(module, tokens(), CLIPPED, device=DEVICE) for _ in range(2))
    optimizer = torch_optimizer(ADAMW, module.parameters())
    for step in range(4):
        batch = tokens()
        if step == 3:
            trainer.save(tmp_path / "checkpoint")
            resumed.load(tmp_path / "checkpoint")
            trainer = resumed
        loss = module(*batch)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
        assert trainer.step(*batch) == pytest.approx(loss.item(), rel=1e-4)
    assert_state(trainer, module)


def test_an_evaluator_reads_the_weights_on_the_device():
    module, batch = mlp(), rows()
    trainer = trainer_of(module, batch, CLIPPED, device=DEVICE)
    evaluate = trainer.evaluator(export_to_file(module.eval(), batch))
    for _ in range(2):
        trainer.step(*batch)
        module.load_state_dict(trainer.state_dict())
        assert_same(evaluate(*batch), module(*batch))


def sharded_jobs(layouts, dtype=torch.float32):
    module, batches = language_model(layers=1).to(dtype), [tokens(4) for _ in range(3)]
    whole = export_to_file(module, batches[0])
    half = export_to_file(module, tuple(tensor[:2] for tensor in batches[0]))
    jobs = []
    for layout in layouts:
        tp_size = layout.get("tp_size", 1)
        steps = [parts(batch, 2, tp_size) for batch in batches]
        jobs.append((str(half if tp_size == 1 else whole), {**CLIPPED, **layout}, steps))
    alone = geartrain.Trainer(whole, device="cpu", config=CLIPPED)
    return jobs, [alone.step(*batch) for batch in batches], alone.state_dict()


def test_two_ranks_match_one():
    layouts = [{"bucket_bytes": 2000}, {"fsdp_enabled": False}, {"tp_size": 2}]
    jobs, losses, state = sharded_jobs(layouts)
    for reports in on_ranks(2, train, jobs, DEVICE):
        for found in reports:
            assert found["results"] == pytest.approx(losses, rel=1e-4)
            for name, weight in state.items():
                assert_same(found["state"][name], weight)


def test_two_ranks_reduce_float64():
    jobs, losses, _ = sharded_jobs([{}], torch.float64)
    for (found,) in on_ranks(2, train, jobs, DEVICE):
        assert found["results"] == pytest.approx(losses, rel=1e-9)


def test_ranks_weigh_the_labels_of_accumulated_parts():
    module, batch = language_model(layers=1), tokens(4)
    batch[1][0], batch[1][2, 1:] = -100, -100
    alone = trainer_of(module, batch, CLIPPED, device="cpu")
    alone.step(*batch)
    quarters = parts(batch, 4)
    path = export_to_file(module, tuple(tensor[:1] for tensor in batch))
    jobs = [(str(path), {**CLIPPED, "accumulation_steps": 2}, [quarters[:2], quarters[2:]])]
    for (found,) in on_ranks(2, train, jobs, DEVICE):
        assert_same(found["state"], alone.state_dict())


def call_thrice(rank, path, device):
    model = geartrain.load(path, device=device, config={"poison_memory": True})
    return [model(numpy.full(5, call, "float32")).tolist() for call in range(3)]


# The digits are the roles of the two streams: 1 computes, 2 copies and 3 communicates.
@pytest.mark.parametrize("waits", [-1, 21, 12])
def test_the_double_notices_a_missing_wait_around_copies(waits):
    env = double.environment(DROP_WAITS=waits)
    done, results = try_on_ranks(1, call_thrice, str(ir_file(DOUBLING)), DEVICE, env=env)
    assert (results == [[[0] * 5, [2] * 5, [4] * 5]]) == (waits == -1), done.stderr


# test_two_ranks_match_one runs this job with all its waits.
@pytest.mark.parametrize("waits", [13, 31])
def test_the_double_notices_a_missing_wait_around_collectives(waits):
    jobs, losses, _ = sharded_jobs([{"bucket_bytes": 2000}])
    done, results = try_on_ranks(2, train, jobs, DEVICE, env=double.environment(DROP_WAITS=waits))
    assert done.returncode != 0 or results[0][0]["results"] != pytest.approx(losses, rel=1e-4)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 5)

    def logarithmic(self, x):
        return self.layer(x.log()).square().sum()

    def linear(self, x):
        return (x * self.layer.bias + self.layer.weight[0]).sum()

    def forward(self, x):
        return torch.cond(x.min() > 0, self.logarithmic, self.linear, (x,))


def test_cond_takes_its_branch_anew_in_each_call():
    module = Branching()
    path = export_to_file(module, (torch.ones(2, 5),))
    model = load(path)
    trainer = geartrain.Trainer(path, device=DEVICE, config={"poison_memory": True})
    for sign, branch in [(1, module.logarithmic), (-1, module.linear)] * 2:
        x = sign * torch.arange(1.0, 11).view(2, 5)
        want = branch(x)
        assert_same(model(x), want)
        _, gradients = trainer.gradients(x)
        weights = dict(module.named_parameters())
        assert_same(
            [gradients[name] for name in weights], torch.autograd.grad(want, [*weights.values()])
        )


def test_the_bodies_of_cond_and_while_loop_run_on_the_device():
    def step(i, y):
        halved = torch.cond(y.sum() > 4, lambda z: (z @ z).softmax(1), lambda z: z.exp(), (y,))
        return i + 1, halved

    def function(x):
        return torch.while_loop(lambda i, _: i < 3, step, (torch.zeros((), dtype=int), x))[1].sin()

    path = export_to_file(Function(function), (torch.ones(3, 3),))
    assert fallbacks(path) == []
    model = load(path)
    for call in range(4):
        x = want = torch.arange(9.0).view(3, 3) / 9 - call / 3
        for _ in range(3):
            want = (want @ want).softmax(1) if want.sum() > 4 else want.exp()
        assert_same(model(x), want.sin())
