"""Real pretrained weights match PyTorch. This downloads them, so it is not part of //...."""

import argparse
from pathlib import Path

import export_minilm
import finetune_distilgpt2
import geartrain
import geartrain.text
import pytest
import timm
import torch
from helpers import assert_same, export_to_file
from language_models import Reference, user
from pages import run_page


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEARTRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def compare(model, module, *args):
    got, want = model(*args), module(*args).detach()
    print(f"{tuple(args[0].shape)}: largest difference {(got - want).abs().max():.1e}")
    assert_same(got, want)


def test_minilm(tmp_path):
    encoder, path = export_minilm.SentenceEncoder().eval(), tmp_path / "minilm.pt2"
    export_minilm.export(encoder, export_minilm.tokenize(export_minilm.SENTENCES), path)
    model = geartrain.load(path)
    for sentences in (export_minilm.SENTENCES, ["Hello"], ["Gears turn. " * 60, "No."]):
        compare(model, encoder, *export_minilm.tokenize(sentences).values())


def test_resnet18():
    module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.manual_seed(0)
    # Smooth like photographs, where plain noise would leave most channels silent.
    images = torch.nn.functional.interpolate(torch.randn(3, 3, 14, 14), 224, mode="bilinear")
    batch = ({0: torch.export.Dim("batch", max=64)},)
    model = geartrain.load(export_to_file(module, (images,), dynamic_shapes=batch))
    compare(model, module, images)
    compare(model, module, images[:1])


def test_finetuning_distilgpt2_follows_pytorch():
    module = finetune_distilgpt2.load_module(dropout=0)
    batches = finetune_distilgpt2.batches_of(Path(argparse.__file__).read_text()[:20_000], steps=50)
    losses = finetune_distilgpt2.train(module, batches)[1]
    assert losses == pytest.approx(finetune_distilgpt2.train_in_pytorch(module, batches), rel=0.01)
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    "name, prompts",
    [
        ("openai-community/gpt2", ["A gear train is", "Gears turn. " * 30, "日本語で歯車は"]),
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            ["A gear train is", [user("Say café in Japanese.")], [user("Count to ten. " * 20)]],
        ),
    ],
)
def test_text_gives_the_tokens_of_transformers(name, prompts):
    model = geartrain.text.from_pretrained(name)
    reference = Reference(name)
    for prompt in prompts:
        reference.check(model.stream(prompt, max_new_tokens=40, temperature=0), prompt, 40)


@pytest.mark.parametrize(
    "page", ["docs/walkthrough.md", "docs/generation.md", "docs/quantization.md"]
)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page)[1] >= 2
