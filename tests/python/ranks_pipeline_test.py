"""A pipeline trains as one process does, and a stage holds only its share."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, export_to_file
from layouts import CLIPPED, assert_layouts_train, in_eager, plan_of, refusal_of, run_layouts
from ranks import as_arrays, on_ranks, try_on_ranks
from torch import nn
from torch.export import Dim
from training import Classifier, language_model, mlp, rows, tokens, trainer_of

STAGES = {"pp_size": 2, "microbatches": 4}


def uneven_batches(count=3, size=8):
    """Some microbatches have few labels, and one has none."""
    batches = [tokens(size, 8) for _ in range(count)]
    for _, labels in batches:
        labels[:2] = labels[3, 1:] = -100
    return batches


class Skips(nn.Module):
    """Its first layer feeds all others, one weight serves three, and the loss has a penalty."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(5, 5) for _ in range(6))
        self.scale = nn.Parameter(torch.rand(5))
        self.seen = nn.Parameter(torch.rand(5))
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, x, target):
        y = first = self.layers[0](x * self.seen)
        for number, layer in enumerate(self.layers[1:]):
            y = layer(y).tanh() + first * (self.scale.exp() if number % 2 == 0 else 1)
        penalty = self.layers[0].weight.square().mean()
        return F.cross_entropy(y * self.seen.detach(), target) + y.square().mean() + penalty


def frozen_below():
    module = language_model(layers=4)
    module.requires_grad_(False)
    module.net[1][3].requires_grad_(True)
    return module


def test_two_stages():
    module, batches = language_model(layers=4), uneven_batches(4)
    configs = [
        STAGES,
        {"pp_size": 2},
        {**STAGES, "pp_interleave": 2},
        {**STAGES, "pp_starts": ["net.1.3"], "enable_overlap": False},
        {**STAGES, "recompute": ["net.1.*"]},
        {**STAGES, "accumulation_steps": 2},
        {**STAGES, "disabled_passes": ["simplify", "fusion"]},
        {"microbatches": 2},
    ]
    jobs = [(module, batches, config) for config in configs if "accumulation_steps" not in config]
    jobs.append((module, [tokens(8, 8) for _ in range(4)], configs[5]))
    jobs.append((frozen_below(), batches, STAGES))
    jobs.append((mlp(), [rows() for _ in range(3)], {"pp_size": 2}))
    assert_layouts_train(2, jobs)


def test_skip_connections_and_shared_weights_cross_stages():
    torch.manual_seed(0)
    module, batches = Skips(), [rows(12) for _ in range(3)]
    configs = [{"microbatches": 4}, {"microbatches": 6, "pp_interleave": 2}, {"microbatches": 2}]
    assert_layouts_train(3, [(module, batches, {"pp_size": 3, **config}) for config in configs])


@pytest.mark.parametrize("open_mpi", [False, True], ids=["mpich", "open_mpi"])
def test_it_composes_with_the_other_layouts(open_mpi):
    module, batches = language_model(layers=4), uneven_batches()
    configs = [
        {},
        {"fsdp_enabled": False},
        {"tp_size": 2, "recompute": ["net.1.*"]},
        {"cp_size": 2},
        {"pp_size": 4, "microbatches": 8},
    ]
    jobs = [(module, batches, {"pp_size": 2, "microbatches": 2, **config}) for config in configs]
    assert_layouts_train(4, jobs, open_mpi=open_mpi)


def test_sizes_may_vary():
    batches = [tokens(4, 7), tokens(8, 5), tokens(2, 9)]
    shapes = ({0: Dim("b", max=64), 1: Dim("s", max=64)},) * 2
    job = language_model(), batches, {"pp_size": 2, "microbatches": 2}
    assert_layouts_train(2, [job], dynamic_shapes=shapes)


def test_dropout_draws_what_one_process_would():
    module, batches = language_model(dropout=0.2), uneven_batches()
    alone = trainer_of(module, batches[0], CLIPPED)
    losses = [alone.step(*batch) for batch in batches]
    for reports in run_layouts(2, [(module, batches, STAGES), (module, batches, {"cp_size": 2})]):
        assert reports[0]["results"] == pytest.approx(losses, rel=1e-5)


def test_microbatches_need_no_other_rank():
    module, batches = language_model(), uneven_batches()
    trainer = trainer_of(module, batches[0], {**CLIPPED, "microbatches": 4})
    losses, state = in_eager(module, batches)
    assert [trainer.step(*batch) for batch in batches] == pytest.approx(losses, rel=1e-4)
    assert_same([trainer.state_dict()[name] for name in state], list(state.values()), 2e-3)


def test_a_stage_holds_its_weights_and_few_microbatches():
    module = language_model(layers=8, width=32)
    small, large = (export_to_file(module, tokens(size, 64)) for size in (16, 32))
    whole = plan_of(small, 1)
    stages = [plan_of(small, 4, rank, pp_size=4, microbatches=4) for rank in range(4)]
    assert all(plan["weights_bytes"] < 0.33 * whole["weights_bytes"] for plan in stages)
    assert stages[3]["arena_bytes"] < 0.5 * stages[0]["arena_bytes"] < 0.2 * whole["arena_bytes"]
    longer = plan_of(large, 4, pp_size=4, microbatches=8)
    assert longer["arena_bytes"] < 1.2 * stages[0]["arena_bytes"]
    repeated = plan_of(small, 4, pp_size=4, microbatches=4, recompute=["net.1.*"])
    assert repeated["arena_bytes"] < 0.6 * stages[0]["arena_bytes"]


class Root(Classifier):
    def forward(self, x, target):
        return super().forward(x, target).sqrt()


class Contrastive(Classifier):
    def forward(self, x, target):
        y = self.net(x)
        return F.cross_entropy(y @ y.T, target)


@pytest.mark.parametrize(
    ("make", "config", "message"),
    [
        (mlp, STAGES, "needs a sum over the whole batch"),
        (lambda: Root(nn.Linear(5, 3)), STAGES, "sqrt (node sqrt"),
        (lambda: Contrastive(nn.Linear(5, 3)), STAGES, "may mix the rows of a batch"),
        (Skips, {"pp_size": 2, "microbatches": 3}, "must divide this rank's batch size, 8"),
        (Skips, {**STAGES, "pp_starts": ["nothing"]}, "'nothing' matches no module"),
        (Skips, {**STAGES, "pp_starts": ["layers.1", "layers.2"]}, "needs 1 globs"),
        (Skips, {**STAGES, "recompute": ["nothing"]}, "'nothing' matches no module"),
        (Skips, {"pp_size": 2, "pp_interleave": 2}, "pp_size must divide microbatches"),
        (Skips, {**STAGES, "disabled_passes": ["pipeline"]}, "pp_size needs its pass"),
        (Skips, {**STAGES, "shape_handling": []}, "cannot be used with shape_handling"),
        (Skips, {**STAGES, "fsdp_reshard_after_forward": True}, "weights stay gathered"),
        (Skips, {"pp_size": 3}, "pp_size 3 does not divide the world size of 2"),
    ],
)
def test_what_would_change_the_result_is_refused(make, config, message):
    assert message in refusal_of(export_to_file(make(), rows()), 2, **config)


def resume(rank, path, config, folder, batches, saves):
    trainer = geartrain.Trainer(path, config={"enable_mpi": True, **config})
    if not saves:
        trainer.load(folder)
    losses = [
        trainer.step(*(numpy.split(x, trainer.data_ranks)[trainer.data_rank] for x in batch))  # noqa: F821
        for batch in batches
    ]
    if saves:
        trainer.save(folder)
    return losses


@pytest.mark.parametrize("order", [1, -1])
def test_checkpoints_pass_between_a_pipeline_and_fsdp(tmp_path, order):
    module, batches = language_model(layers=4), [tokens(6, 8) for _ in range(5)]
    shapes = ({0: Dim("b", max=64)},) * 2
    path = export_to_file(module, batches[0], dynamic_shapes=shapes)
    layouts = [(4, {"pp_size": 2, "tp_size": 2, "microbatches": 2}), (3, {})][::order]
    losses = []
    for (count, config), part, saves in zip(
        layouts, (batches[:2], batches[2:]), (True, False), strict=True
    ):
        arguments = path, {**CLIPPED, **config}, str(tmp_path), as_arrays(part), saves
        losses += on_ranks(count, resume, *arguments)[-1]
    assert losses == pytest.approx(in_eager(module, batches)[0], rel=1e-4)


def evaluate(rank, path, config, batches):
    trainer = geartrain.Trainer(path, config={"enable_mpi": True, **config})
    evaluator = trainer.evaluator(path)
    trainer.step(*batches[0])
    return float(evaluator(*batches[1]))


def test_an_evaluator_reads_the_weights_of_all_stages():
    module, batches = language_model(), [tokens(4, 8) for _ in range(2)]
    config = {**CLIPPED, "pp_size": 2, "tp_size": 2}
    found = on_ranks(4, evaluate, export_to_file(module, batches[0]), config, as_arrays(batches))
    assert found == pytest.approx([in_eager(module, batches)[0][1]] * 4, rel=1e-4)


def misbehave(rank, path, config, batch):
    trainer = geartrain.Trainer(path, config={"enable_mpi": True, **config})
    x, labels = batch
    errors = []
    for bad in ((x, labels + 100), (x + 100, labels), (x, labels * rank)):
        try:
            trainer.step(*bad)
        except geartrain.Error as error:
            errors.append(str(error))
    return errors, trainer.step(*batch)


def test_a_bad_batch_fails_on_all_stages_and_changes_nothing():
    module, batch = language_model(), tokens(4, 8)
    arguments = export_to_file(module, batch), {**CLIPPED, **STAGES}, as_arrays([batch])[0]
    first, second = on_ranks(2, misbehave, *arguments)
    assert first == second
    (labels, inputs, unlike), loss = first
    assert "out of range" in labels and "rank 0" in inputs and "have one data_rank" in unlike
    assert loss == pytest.approx(module(*batch).item(), rel=1e-5)


def die(rank, path, config, batch, victim):
    trainer = geartrain.Trainer(path, config={"enable_mpi": True, **config})
    if rank == victim:
        signal.setitimer(signal.ITIMER_REAL, 0.2)  # noqa: F821
    while True:
        trainer.step(*batch)


@pytest.mark.parametrize(("victim", "open_mpi"), [(0, False), (1, True), (2, False)])
def test_the_death_of_any_stage_ends_the_job(victim, open_mpi):
    module, batch = language_model(layers=3), tokens(4, 8)
    config = {**CLIPPED, "pp_size": 3, "microbatches": 4}
    arguments = export_to_file(module, batch), config, as_arrays([batch])[0], victim
    done, results = try_on_ranks(3, die, *arguments, open_mpi=open_mpi)
    assert done.returncode != 0 and not results
    assert f"rank {victim} died" in done.stderr
