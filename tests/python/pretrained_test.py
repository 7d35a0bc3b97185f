"""Real pretrained weights match PyTorch. This downloads them, so it is not part of //...."""

import argparse
import math
from pathlib import Path

import export_minilm
import finetune_distilgpt2
import geartrain
import geartrain.text
import PIL.Image
import PIL.ImageDraw
import pytest
import timm
import torch
import transformers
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


def test_the_detector_of_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clock = PIL.Image.new("RGB", (640, 480), "tan")
    pen = PIL.ImageDraw.Draw(clock)
    pen.circle((320, 240), 150, fill="white", outline="black", width=12)
    for hour in range(1, 13):
        place = 320 + 115 * math.sin(hour * math.pi / 6), 240 - 115 * math.cos(hour * math.pi / 6)
        pen.text(place, str(hour), fill="black", anchor="mm", font_size=32)
    pen.line([(320, 150), (320, 240), (380, 275)], fill="black", width=8)
    clock.save("photo.jpg")
    names = run_page("docs/pipelines.md")[0]
    assert len(names["found"]["boxes"]) > 0
    model = geartrain.load("detector.pt2")
    for pixels in (names["pixels"], names["pixels"] * 0):
        assert_same(model(pixels), names["detector"](pixels), 1e-3)


def test_whisper_from_the_waveform():
    name = "openai/whisper-tiny"
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)

    class Listener(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.whisper = transformers.WhisperForConditionalGeneration.from_pretrained(name)
            self.filters = torch.nn.Buffer(torch.tensor(extractor.mel_filters).float())

        def forward(self, sound, tokens):
            window = torch.hann_window(extractor.n_fft)
            spectrum = torch.stft(sound, len(window), 160, window=window, return_complex=True)
            levels = (self.filters.T @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
            features = (levels.maximum(levels.max() - 8) + 4) / 4
            return self.whisper(features, decoder_input_ids=tokens, use_cache=False).logits

    torch.manual_seed(0)
    seconds = torch.arange(480_000) / 16_000
    sound = (torch.sin(700 * seconds * (1 + seconds)) * 0.3 + torch.randn(480_000) * 0.02)[None]
    module, tokens = Listener().eval(), torch.tensor([[50258, 50259, 50359, 50363]])
    got = geartrain.load(export_to_file(module, (sound, tokens)))(sound, tokens)
    features = extractor(sound[0].numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    assert_same(got, module.whisper(features, decoder_input_ids=tokens).logits, 1e-3)
