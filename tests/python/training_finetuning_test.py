"""Evaluators, adapters, and weights from dicts and folders."""

import json
import shutil

import geartrain
import numpy
import pytest
import torch
import transformers
from helpers import assert_same, export_to_file, report
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim
from training import ADAMW, Classifier, assert_same_bits, rows, trainer_of

CONFIG = {"optimizer": ADAMW}


def adapted(seed=0):
    """Its first layer is frozen."""
    torch.manual_seed(seed)
    base = nn.Linear(5, 19).requires_grad_(False)
    return Classifier(base, nn.BatchNorm1d(19), nn.Dropout(0.2), nn.Linear(19, 3))


def evaluation_file(module, **options):
    path = export_to_file(module.eval(), (torch.randn(4, 5),), **options)
    module.train()
    return path


@pytest.mark.parametrize(
    "config",
    [None, {"shape_handling": [{"type": "BATCHSIZE", "gears": [4]}], "strict_gears": True}],
)
def test_an_evaluator_sees_each_step_and_holds_no_weights(config):
    module = adapted()
    trainer = trainer_of(module, rows(), CONFIG)
    path = evaluation_file(module.net, dynamic_shapes=({0: Dim("batch")},))
    evaluate = trainer.evaluator(path, prefix="net.", config=config)
    assert evaluate.memory()["weights_bytes"] < 5 * 19 * 4
    for count in (1, 3, 9):
        trainer.step(*rows())
        module.load_state_dict(trainer.state_dict())
        x = torch.randn(count, 5)
        want, session = module.net.eval()(x), evaluate.session()
        evaluate.reset()
        assert_same([evaluate(x), evaluate.call_many([(session, (x,)), (None, (x,))])], [want] * 3)
    del trainer
    assert_same(evaluate(x), want)


def test_an_evaluator_keeps_the_tensors_that_are_in_no_state_dict():
    class Scaled(nn.Linear):
        def __init__(self):
            super().__init__(5, 3)
            self.scale, self.shift = nn.Buffer(torch.randn(3), persistent=False), torch.randn(3)

        def forward(self, x):
            return super().forward(x) * self.scale + self.shift

    module, x = Classifier(Scaled()), torch.randn(4, 5)
    evaluate = trainer_of(module, rows(), CONFIG).evaluator(evaluation_file(module.net), "net.")
    assert_same(evaluate(x), module.net(x))


def test_evaluating_changes_no_step():
    batches, results = [rows() for _ in range(3)], []
    for evaluates in (False, True):
        module = adapted()
        trainer = trainer_of(module, rows(), CONFIG)
        evaluate = trainer.evaluator(evaluation_file(module.net), "net.")
        for batch in batches:
            trainer.step(*batch)
            if evaluates:
                evaluate(batch[0][:4])
        results.append(trainer.state_dict())
    assert_same_bits(*results)


def test_what_is_no_evaluator_is_refused(tmp_path):
    module = adapted()
    trainer, path = trainer_of(module, rows(), CONFIG), evaluation_file(module.net)
    geartrain.pack(path, tmp_path / "packed")
    in_training = export_to_file(module.net[:2], (torch.randn(4, 5),))
    for message, arguments in {
        "no weight '0.weight'; did you mean the prefix 'net.'": (path,),
        "would change the trainer's '1.": (in_training, "net."),
        r"where the trainer has \w+\[19, 5\]": (evaluation_file(nn.Linear(5, 2)), "net.0."),
        "takes no quantize": (path, "net.", {"quantize": {"weights": "int8"}}),
        "a packed file": (tmp_path / "packed", "net."),
    }.items():
        with pytest.raises(geartrain.Error, match=message):
            trainer.evaluator(*arguments)


def test_a_checkpoint_of_the_trained_weights_needs_its_base(tmp_path):
    trainer, resumed, other = (trainer_of(adapted(seed), rows(), CONFIG) for seed in (0, 0, 1))
    trainer.step(*rows())
    trainer.save(tmp_path, trained_only=True)
    adapter = trainer.state_dict(trained_only=True)
    assert set(adapter) == {name for name in trainer.state_dict() if "net.0." not in name}
    assert_same_bits(load_file(tmp_path / "latest/model.safetensors"), adapter)

    before = other.state_dict()
    with pytest.raises(geartrain.Error, match="another base: 'net.0.weight' differs"):
        other.load(tmp_path)
    assert_same_bits(other.state_dict(), before)
    resumed.load(tmp_path)
    batch = rows()
    assert resumed.step(*batch) == trainer.step(*batch)
    assert_same_bits(resumed.state_dict(), trainer.state_dict())


def test_weights_from_a_dict(capfd):
    old, new, x = adapted().net.eval(), adapted(1).net.eval(), torch.randn(4, 5)
    path, weights = export_to_file(old, (x,)), new.state_dict()
    arrays = {name: numpy.asfortranarray(w.numpy()).reshape(w.shape) for name, w in weights.items()}
    for given in (weights, arrays):
        assert_same(geartrain.load(path, weights=given)(x), new(x))

    head = {"3.weight": weights["3.weight"].bfloat16()}
    with pytest.raises(geartrain.Error, match="weights: there is no '0.weight'"):
        geartrain.load(path, weights=head)
    lenient = {"weights_strict": False}
    old.load_state_dict(head, strict=False)
    assert_same(geartrain.load(path, weights=head | {"3.bais": x}, config=lenient)(x), old(x))
    assert "'3.bais'; did you mean '3.bias'" in capfd.readouterr().err
    for message, given in {
        "a place for none": {"3.wieght": x},
        "where the model has": {"3.weight": x},
        "not a dense tensor": {"3.weight": [1.0]},
        "must be a dict": 3,
    }.items():
        with pytest.raises(geartrain.Error, match=message):
            geartrain.load(path, weights=given, config=lenient)


def test_a_tensor_that_is_not_needed_may_have_any_type(tmp_path):
    module, x = nn.Linear(5, 2), torch.randn(4, 5)
    path = export_to_file(nn.Linear(5, 2), (x,))
    save_file(module.state_dict() | {"scale": x.to(torch.float8_e4m3fn)}, tmp_path / "w")
    assert_same(geartrain.load(path, weights=tmp_path / "w")(x), module(x))


def small_gpt2():
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 16, "vocab_size": 50, "use_cache": False}
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **rates))


def test_a_folder_of_shards(tmp_path):
    old, new, ids = small_gpt2().eval(), small_gpt2().eval(), torch.randint(50, (2, 7))
    new.save_pretrained(tmp_path, max_shard_size="30KB")
    path, index = export_to_file(old, (ids,)), tmp_path / "model.safetensors.index.json"
    assert_same(geartrain.load(path, weights=tmp_path)(ids).logits, new(ids).logits)
    shard = sorted(tmp_path.glob("model-*"))[1]
    with pytest.raises(geartrain.Error, match="overwrite"):
        geartrain.pack(path, shard, config={"weights": str(tmp_path)})
    for message, damage in {
        shard.name: shard.unlink,
        "not a file of this folder": lambda: index.write_text(
            json.dumps({"weight_map": {"a": "../b"}})
        ),
        "not JSON": lambda: index.write_text("{"),
        "no model.safetensors": index.unlink,
    }.items():
        damage()
        with pytest.raises(geartrain.Error, match=message):
            geartrain.load(path, weights=tmp_path)


def labelled(count, length):
    ids = torch.randint(50, (count, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}


def test_transformers_with_automatic_sizes_and_back(tmp_path):
    module = small_gpt2().train()
    sizes = {name: {0: Dim.AUTO, 1: Dim.AUTO} for name in labelled(1, 1)}
    program = geartrain.export(module, (), labelled(4, 9), sizes)
    gears = [{"type": "BATCHSIZE", "gears": [4]}, {"type": "SEQLEN", "gears": [16]}]
    config = {**CONFIG, "shape_handling": gears, "strict_gears": True, "poison_memory": True}
    trainer = geartrain.Trainer(program, config=config)
    for shape in ((4, 7), (3, 7), (1, 12)):
        batch = labelled(*shape)
        batch["labels"] = batch["labels"].flip(1)
        module.load_state_dict(trainer.state_dict())
        assert trainer.step(**batch) == pytest.approx(module(**batch).loss.item(), rel=1e-4)

    torch.export.save(program, path := tmp_path / "loss.pt2")
    timed = report("bench", path, "--train", "--runs", 1, "--shape", "input_ids=3x5")
    assert [entry["shape"] for entry in timed["inputs"]] == [[3, 5]] * 3

    trainer.save(tmp_path / "run")
    module.config.save_pretrained(tmp_path)
    saved = shutil.copy(tmp_path / "run/latest/model.safetensors", tmp_path)
    assert safe_open(saved, "pt").metadata() == {"format": "pt"}
    assert_same_bits(type(module).from_pretrained(tmp_path).state_dict(), trainer.state_dict())
