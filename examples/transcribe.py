"""Exports Whisper's encoder and decoder as one package, and transcribes speech with it.

Usage: python examples/transcribe.py FILE.pt2 SPEECH.wav [--compare]

The first run exports the model to the file. The speech is English, up to 30 seconds of it, in one
channel of 16 bits at 16 kHz. See docs/python.md.
"""

# Without PyTorch's types, torch.nn.Module is Any.
# mypy: disable-error-code="misc"

import argparse
import wave
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geartrain
import numpy
import torch
from torch.export.pt2_archive._package import package_pt2
from transformers import AutoProcessor, GenerationConfig, WhisperForConditionalGeneration

NAME = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
SAMPLE_RATE = 16_000


class Cache(torch.nn.Module):
    """Both programs have this as `cache`, so its buffers have the same names and are shared."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.heads = config.decoder_attention_heads
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        rows = {"audio": config.max_source_positions, "text": config.max_target_positions}
        for layer in range(config.decoder_layers):
            for kind, count in rows.items():
                shape = (1, self.heads, count, config.d_model // self.heads)
                self.register_buffer(f"{kind}_keys_{layer}", torch.zeros(shape))
                self.register_buffer(f"{kind}_values_{layer}", torch.zeros(shape))

    def of(self, kind: str, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.get_buffer(f"{kind}_keys_{layer}"), self.get_buffer(f"{kind}_values_{layer}")

    def by_head(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)


class Encoder(torch.nn.Module):
    """Writes the keys and values of the audio, and starts a new text."""

    def __init__(self, whisper: Any, cache: Cache) -> None:
        super().__init__()
        self.encoder, self.cache = whisper.model.encoder, cache
        self.readers: Any = torch.nn.ModuleList(
            layer.encoder_attn for layer in whisper.model.decoder.layers
        )

    def forward(self, features: torch.Tensor) -> None:
        audio = self.encoder(features).last_hidden_state
        for index, attention in enumerate(self.readers):
            keys, values = self.cache.of("audio", index)
            keys.copy_(self.cache.by_head(attention.k_proj(audio)))
            values.copy_(self.cache.by_head(attention.v_proj(audio)))
        self.cache.get_buffer("length").zero_()


class Decoder(torch.nn.Module):
    """Appends tokens to the text, and gives the logits of the token that follows them."""

    def __init__(self, whisper: Any, cache: Cache) -> None:
        super().__init__()
        self.decoder, self.head, self.cache = whisper.model.decoder, whisper.proj_out, cache

    def attend(self, attention: Any, x: torch.Tensor, *keys_values_mask: torch.Tensor) -> Any:
        queries = self.cache.by_head(attention.q_proj(x))
        mixed = torch.nn.functional.scaled_dot_product_attention(queries, *keys_values_mask)
        return attention.out_proj(mixed.transpose(1, 2).flatten(2))

    def forward(self, tokens: torch.Tensor) -> Any:
        cache, length = self.cache, self.cache.get_buffer("length")
        places = length + torch.arange(tokens.shape[1])
        visible = torch.arange(self.decoder.max_target_positions) <= places[:, None]
        x = self.decoder.embed_tokens(tokens) + self.decoder.embed_positions.weight[places]
        for index, layer in enumerate(self.decoder.layers):
            normed, (keys, values) = layer.self_attn_layer_norm(x), cache.of("text", index)
            keys.index_copy_(2, places, cache.by_head(layer.self_attn.k_proj(normed)))
            values.index_copy_(2, places, cache.by_head(layer.self_attn.v_proj(normed)))
            x = x + self.attend(layer.self_attn, normed, keys, values, visible)
            normed = layer.encoder_attn_layer_norm(x)
            x = x + self.attend(layer.encoder_attn, normed, *cache.of("audio", index))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        length += tokens.shape[1]
        return self.head(self.decoder.layer_norm(x[0, -1]))


def export(whisper: Any, path: Path) -> None:
    config, cache = whisper.eval().requires_grad_(False).config, Cache(whisper.config)
    features = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
    tokens = torch.zeros(1, len(PROMPT), dtype=torch.int64)
    sizes = ({1: torch.export.Dim("tokens", min=1, max=len(PROMPT))},)
    programs = {
        "encoder": torch.export.export(Encoder(whisper, cache), (features,)),
        "decoder": torch.export.export(Decoder(whisper, cache), (tokens,), dynamic_shapes=sizes),
    }
    package_pt2(str(path), exported_programs=programs)


def transcribe(
    package: geartrain.Package, features: Any, prompt: list[int], settings: Any
) -> Iterator[int]:
    """The likeliest token each time, of those that the model's `settings` do not suppress."""
    session = package.session()
    session["encoder"](features)
    tokens, suppressed = prompt, settings.suppress_tokens + settings.begin_suppress_tokens
    for _ in range(settings.max_length - len(prompt)):
        logits = session["decoder"](numpy.array([tokens]))
        logits[suppressed] = -numpy.inf
        tokens, suppressed = [int(logits.argmax())], settings.suppress_tokens
        if tokens[0] == settings.eos_token_id:
            return
        yield tokens[0]


def read_speech(path: Path) -> Any:
    with wave.open(str(path)) as file:
        layout = (file.getnchannels(), file.getsampwidth(), file.getframerate())
        if layout != (1, 2, SAMPLE_RATE) or file.getnframes() > 30 * SAMPLE_RATE:
            raise SystemExit(f"{path} must have up to 30 s in one channel of 16 bits at 16 kHz")
        return numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768


def load_whisper() -> Any:
    return WhisperForConditionalGeneration.from_pretrained(NAME, dtype=torch.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("speech", type=Path)
    parser.add_argument("--compare", action="store_true", help="check against transformers")
    options = parser.parse_args()
    processor: Any = AutoProcessor.from_pretrained(NAME)
    features = processor(read_speech(options.speech), sampling_rate=SAMPLE_RATE).input_features
    if not options.file.exists():
        print(f"exporting {NAME} to {options.file}", flush=True)
        export(load_whisper(), options.file)

    package, settings = geartrain.load_package(options.file), GenerationConfig.from_pretrained(NAME)
    prompt = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    tokens = list(transcribe(package, numpy.array(features), prompt, settings))
    print(processor.tokenizer.decode(tokens).strip())
    if options.compare:
        batch = torch.from_numpy(numpy.array(features))
        wanted = load_whisper().generate(batch, language="en", task="transcribe")[0].tolist()
        if tokens != wanted:
            raise SystemExit(f"the tokens differ: {tokens} and {wanted}")
        print(f"the same {len(tokens)} tokens as transformers")


if __name__ == "__main__":
    main()
