"""Exports a model, and describes what generating needs besides. Only this needs transformers."""

import contextlib
import itertools
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from geartrain._error import Error
from geartrain.text._conversations import PIECE_TOKENS
from geartrain.text._progress import Progress
from geartrain.text._sampling import Sampling
from geartrain.text._tokenizer import Tokenizer

_MOST_DEFAULT_CONTEXT = 4096
# PyTorch's tracer has global state.
_TRACING = threading.RLock()
# A child would inherit both that state and the lock.
os.register_at_fork(
    before=_TRACING.acquire, after_in_parent=_TRACING.release, after_in_child=_TRACING.release
)


@contextlib.contextmanager
def _failing_as(prefix: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise Error(f"{prefix}: {error}") from None
    except Exception as error:
        # The tracer's messages go on for pages.
        summary = str(error).strip().partition("\n\n")[0]
        raise Error(f"{prefix}: {type(error).__name__}: {summary}") from error


def export_model(
    name: str, revision: str | None, context_size: int | None, path: Path, progress: Progress
) -> dict[str, Any]:
    """Saves the program to `path`, and gives the description that a `TextModel` is made from."""
    progress(f"fetching {name}", 0, 0)
    with _failing_as(f"cannot read '{name}'"):
        options = {"revision": revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **options)
        context_size = _choose_context_size(config.get_text_config(decoder=True), context_size)
        tokenizer = describe_tokenizer(transformers.AutoTokenizer.from_pretrained(name, **options))
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **options
        )
        if missing := sorted(loading["missing_keys"]):
            raise Error(f"it lacks weights that a causal model needs, such as {missing[0]}")
        generation = _describe_generation(model.generation_config)
    with _TRACING, _failing_as(f"cannot export '{name}'"), torch.no_grad():
        program = _trace(model.eval().requires_grad_(False), context_size, progress)
        progress("saving the program", 0, 0)
        torch.export.save(program, path)
    return {"context_size": context_size, "tokenizer": tokenizer, **generation}


def _choose_context_size(config: Any, asked: int | None) -> int:
    limit = getattr(config, "max_position_embeddings", None)
    if not isinstance(limit, int) or limit < 1:
        return asked or _MOST_DEFAULT_CONTEXT
    if asked is not None and asked > limit:
        raise Error(f"context_size is {asked}, but the model has only {limit} positions")
    return asked or min(limit, _MOST_DEFAULT_CONTEXT)


def describe_tokenizer(tokenizer: Any) -> dict[str, Any]:
    kind = type(tokenizer).__name__
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"its {kind} is not built on the tokenizers library")
    template = tokenizer.chat_template
    description = {
        "json": tokenizer.backend_tokenizer.to_str(),
        "split_special_tokens": bool(tokenizer.split_special_tokens),
        "named_tokens": dict(tokenizer.special_tokens_map),
        "chat_template": template.get("default") if isinstance(template, dict) else template,
    }
    sample = "Two gears, 24 teeth.\n  They mesh."
    tokens = Tokenizer(description).encode(sample)
    if tokens != tokenizer(sample)["input_ids"]:
        raise Error(f"its {kind} does more than the tokenizers library can store")
    # transformers makes an empty tokenizer where the files are missing.
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):
        raise Error("it has no tokenizer; save one beside the model")
    return description


def _describe_generation(config: Any) -> dict[str, Any]:
    sampling = {"repetition_penalty": config.repetition_penalty}
    if config.do_sample:
        temperature = 1.0 if config.temperature is None else config.temperature
        sampling |= {"temperature": temperature, "top_p": config.top_p, "top_k": config.top_k}
    Sampling(**sampling)
    ends = config.eos_token_id
    return {
        "end_tokens": [ends] if isinstance(ends, int) else list(ends or ()),
        "sampling": sampling,
    }


def _trace(model: Any, context_size: int, progress: Progress) -> Any:
    from geartrain.text._decoder import Decoder

    decoder = Decoder(model, context_size)
    decoder.check()
    done, total = itertools.count(1), decoder.layer_count

    def count_layer() -> None:
        if (count := next(done)) <= total:
            progress("exporting layers", count, total)

    decoder.on_layer = count_layer
    tokens = torch.export.Dim("tokens", min=1, max=PIECE_TOKENS)
    example = (torch.zeros(1, 4, dtype=torch.int64), torch.tensor(0))
    return torch.export.export(decoder, example, dynamic_shapes=({1: tokens}, None), strict=False)
