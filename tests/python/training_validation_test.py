"""`geartrain train` with validation, the best checkpoint, and a short last batch."""

import json
import shutil

import geartrain
import pytest
import torch
from helpers import assert_same, config_file, export_to_file, report, run_command
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim
from training import Classifier, assert_same_bits, mlp, rows, trainer_of

BATCH = Dim("batch")
SGD = {"optimizer": {"type": "sgd", "lr": 0.5}}


def command(folder, module, samples=20, dynamic=True):
    sizes = ({0: BATCH}, {0: BATCH}) if dynamic else None
    save_file(dict(zip(("x", "target"), rows(samples), strict=True)), folder / "data")
    path = export_to_file(module.train(), rows(), dynamic_shapes=sizes)
    return ["train", path, "--data", folder / "data", "--config", config_file(SGD)]


def test_the_best_checkpoint_is_kept_through_a_resume(tmp_path):
    module = mlp()
    module.net[0].requires_grad_(False)
    words, held_out = command(tmp_path, module), rows(11)
    save_file(dict(zip(("x", "target"), held_out, strict=True)), tmp_path / "held")
    path = export_to_file(module.eval(), rows(4), dynamic_shapes=({0: BATCH}, {0: BATCH}))
    words += ["--validate", path, "--validation-data", tmp_path / "held", "--trained-only"]
    words += ["--checkpoint", tmp_path / "run", "--best", tmp_path / "best"]
    words += ["--log", tmp_path / "log", "--resume"]
    report(*words, "--epochs", 3)
    done = report(*words, "--epochs", 6)
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    losses = {line["batch"]: line["validation_loss"] for line in lines if "validation_loss" in line}
    assert list(losses) == [3, 6, 9, 12, 15, 18]
    assert done["best_validation_loss"] == min(losses.values()) < losses[18]
    for folder, loss in (("best", min(losses.values())), ("run", done["validation_loss"])):
        weights = load_file(tmp_path / folder / "latest/model.safetensors")
        assert module.load_state_dict(weights, strict=False)[0] == ["net.0.weight", "net.0.bias"]
        assert module(*held_out).item() == pytest.approx(loss, rel=1e-5)

    # A new run that is worse leaves it alone.
    kept = (tmp_path / "best/latest/model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "run")
    words[words.index("--config") + 1] = config_file({"optimizer": {"type": "sgd", "lr": 30}})
    assert report(*words, "--epochs", 1)["validation_loss"] > min(losses.values())
    assert (tmp_path / "best/latest/model.safetensors").read_bytes() == kept


def test_the_short_last_batch_is_used_where_the_export_takes_it(tmp_path):
    torch.manual_seed(0)
    module = Classifier(nn.Linear(5, 3))
    words = [*command(tmp_path, module, 17), "--no-shuffle", "--checkpoint", tmp_path / "run"]
    assert report(*words)["batches"] == 3
    optimizer, data = torch.optim.SGD(module.parameters(), 0.5), load_file(tmp_path / "data")
    for batch in zip(data["x"].split(8), data["target"].split(8), strict=True):
        optimizer.zero_grad()
        module(*batch).backward()
        optimizer.step()
    got = load_file(tmp_path / "run/latest/model.safetensors")
    assert_same([got[name] for name in module.state_dict()], list(module.state_dict().values()))

    # One has a fixed batch, and the other a batch norm, which cannot train on one sample.
    for name, other, dynamic in (("fixed", module, False), ("norm", mlp(), True)):
        words = command(tmp_path, other, 17, dynamic)
        assert report(*words, "--checkpoint", tmp_path / name)["batches"] == 2


def test_a_run_that_left_out_the_last_samples_goes_on_so(tmp_path):
    def weights(name, *runs):
        for dynamic, steps in runs:
            words = command(tmp_path, mlp(), dynamic=dynamic)
            run_command(*words, "--checkpoint", tmp_path / name, "--resume", "--steps", steps)
        return load_file(tmp_path / name / "latest/model.safetensors")

    assert_same_bits(weights("resumed", (False, 1), (True, 5)), weights("whole", (False, 5)))


def test_validation_that_cannot_work_is_refused_before_any_step(tmp_path):
    module = mlp()
    words = [*command(tmp_path, module), "--checkpoint", tmp_path / "run"]
    words += ["--validation-data", tmp_path / "data", "--validate"]
    logits = [export_to_file(module.net.eval(), rows()[:1]), "--validation-prefix", "net."]
    assert "must be a loss" in run_command(*words, *logits, exit_code=1).stderr
    same = [export_to_file(module.eval(), rows()), "--best", tmp_path / "run"]
    assert "is also" in run_command(*words, *same, exit_code=1).stderr
    assert not (tmp_path / "run/latest").exists()


def test_a_batch_norm_refuses_to_train_on_one_sample():
    trainer = trainer_of(mlp(), rows(), SGD, ({0: BATCH}, {0: BATCH}))
    with pytest.raises(geartrain.Error, match="more than one value"):
        trainer.step(*rows(1))
