"""Exports a chat model with its key-value cache as state, and generates text with it.

Usage: python examples/generate.py FILE.pt2 "A question" [--compare]

The first run exports the model to the file. See docs/generation.md.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import geartrain
import numpy
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = {
    "shape_handling": [{"type": "SEQLEN", "gears": [1, 16, 32, 48, 64]}],
    "update_state_in_place": True,
}
PROMPT_PIECE = 64


class Decoder(torch.nn.Module):
    """Appends tokens to its cache, and gives the logits of the token that follows them."""

    def __init__(self, language_model: Any, capacity: int) -> None:
        super().__init__()
        self.language_model, self.capacity = language_model, capacity
        config = language_model.config
        shape = (1, config.num_key_value_heads, capacity, config.head_dim)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        for layer in range(config.num_hidden_layers):
            self.register_buffer(f"keys_{layer}", torch.zeros(shape))
            self.register_buffer(f"values_{layer}", torch.zeros(shape))

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any) -> Any:
        """Each attention layer calls this, as it would a cache of transformers."""
        places = self.length + torch.arange(keys.shape[2])
        return (
            self.get_buffer(f"keys_{layer}").index_copy_(2, places, keys),
            self.get_buffer(f"values_{layer}").index_copy_(2, places, values),
        )

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        places = self.length + torch.arange(input_ids.shape[1])
        visible = torch.arange(self.capacity) <= places[:, None]
        output = self.language_model(
            input_ids,
            position_ids=places[None],
            attention_mask=visible[None, None],
            past_key_values=self,
            logits_to_keep=1,
        )
        self.length += input_ids.shape[1]
        return output.logits[0, -1]


def export(language_model: Any, path: Path, capacity: int) -> None:
    sizes = ({1: torch.export.Dim("tokens", min=1, max=PROMPT_PIECE)},)
    example = (torch.zeros(1, 8, dtype=torch.int64),)
    decoder = Decoder(language_model, capacity).eval().requires_grad_(False)
    torch.export.save(torch.export.export(decoder, example, dynamic_shapes=sizes), path)


def generate(model: geartrain.Model, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest token, `count` times. This needs only NumPy."""
    session = model.session()
    for _ in range(count):
        for start in range(0, len(prompt), PROMPT_PIECE):
            logits = session(numpy.array([prompt[start : start + PROMPT_PIECE]]))
        prompt = [int(logits.argmax())]
        yield prompt[0]


def load_language_model() -> Any:
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


def generate_in_transformers(language_model: Any, prompt: list[int], count: int) -> list[int]:
    ids = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None}
    output = language_model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return list(output[0, len(prompt) :].tolist())


def compare(model: geartrain.Model, prompt: list[int], count: int) -> None:
    language_model = load_language_model()
    contenders: dict[str, Callable[[], list[int]]] = {
        "geartrain": lambda: list(generate(model, prompt, count)),
        "transformers": lambda: generate_in_transformers(language_model, prompt, count),
    }
    tokens, seconds = {}, dict.fromkeys(contenders, float("inf"))
    for _ in range(3):
        for name, run in contenders.items():
            start = time.perf_counter()
            tokens[name] = run()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    for name, best in seconds.items():
        print(f"{name}: {count} tokens after a prompt of {len(prompt)} in {best:.2f} s")
    if tokens["geartrain"] != tokens["transformers"]:
        raise SystemExit(f"the tokens differ: {tokens}")
    print(f"the same tokens, {seconds['transformers'] / seconds['geartrain']:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--capacity", type=int, default=512, help="of the cache, at export")
    parser.add_argument("--compare", action="store_true", help="race against transformers")
    options = parser.parse_args()
    if not options.file.exists():
        print(f"exporting {NAME} to {options.file}", flush=True)
        export(load_language_model(), options.file, options.capacity)

    model, tokenizer = (
        geartrain.load(options.file, config=CONFIG),
        AutoTokenizer.from_pretrained(NAME),
    )
    chat = [{"role": "user", "content": options.question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    if options.compare:
        compare(model, prompt, options.tokens)
        return
    answer, shown = [], ""
    for token in generate(model, prompt, options.tokens):
        if token == tokenizer.eos_token_id:
            break
        answer.append(token)
        # A character may take several tokens.
        text = tokenizer.decode(answer).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()


if __name__ == "__main__":
    main()
