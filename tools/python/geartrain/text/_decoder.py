"""Wraps a model from transformers so that its cache is in buffers, and addressed by position."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from transformers import cache_utils

from geartrain._error import Error

_LAYERS_OF_KEYS_AND_VALUES = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class _Layer(cache_utils.StaticLayer):
    """Has a row for every position, also in a sliding window, which the model's mask applies."""

    def __init__(self, keys: Any, values: Any, position: Any, on_update: Callable[[], None]):
        super().__init__(max_cache_len=keys.shape[2])
        self.keys, self.values, self.cumulative_length = keys, values, position
        self.dtype, self.device, self.is_initialized = keys.dtype, keys.device, True
        self._on_update = on_update

    def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        self._on_update()
        places = torch.arange(keys.shape[2]) + self.cumulative_length
        self.cumulative_length = self.cumulative_length + keys.shape[2]
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)


class Decoder(torch.nn.Module):
    """Reads tokens from a position on, and gives the logits of the token that follows them."""

    def __init__(self, model: Any, context_size: int) -> None:
        super().__init__()
        self.model, self.context_size = model, context_size
        self.on_layer: Callable[[], None] = lambda: None
        self._parameter_names = set(inspect.signature(model.forward).parameters)
        layers = _cache_layers(model)
        self.layer_count = len(layers)
        for index, layer in enumerate(layers):
            for name, example in (("keys", layer.keys), ("values", layer.values)):
                _, heads, _, width = example.shape
                self.register_buffer(f"{name}_{index}", torch.zeros(1, heads, context_size, width))

    def forward(self, input_ids: Any, position: Any) -> Any:
        layers = [
            _Layer(
                self.get_buffer(f"keys_{i}"),
                self.get_buffer(f"values_{i}"),
                position,
                self.on_layer,
            )
            for i in range(self.layer_count)
        ]
        offered = {
            "attention_mask": torch.ones(1, self.context_size, dtype=torch.int64),
            "position_ids": (torch.arange(input_ids.shape[1]) + position)[None],
            "logits_to_keep": 1,
        }
        taken = {name: value for name, value in offered.items() if name in self._parameter_names}
        cache = cache_utils.Cache(layers=layers)
        output = self.model(input_ids=input_ids, past_key_values=cache, use_cache=True, **taken)
        return output.logits[0, -1].float()

    def check(self) -> None:
        """Refuses a model whose logits change when it reads in pieces, or goes back."""
        vocabulary = self.model.get_input_embeddings().weight.shape[0]
        ids = torch.randint(vocabulary, (1, 7), generator=torch.Generator().manual_seed(0))
        wanted = self.model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)
        self(ids.flip(1), torch.tensor(0))
        for start, end in ((0, 4), (4, 6), (6, 7), (2, 3)):
            got, want = self(ids[:, start:end], torch.tensor(start)), wanted.logits[0, end - 1]
            scale = float(want.nan_to_num(0, 0, 0).abs().max())
            if not torch.allclose(got, want, rtol=0, atol=1e-3 * scale, equal_nan=True):
                raise Error("it gives other logits with a cache of fixed size than without one")
        for buffer in self.buffers(recurse=False):
            buffer.zero_()


def _cache_layers(model: Any) -> list[Any]:
    """What the model caches shows in a short run, whatever its configuration calls it."""
    ids = torch.zeros(1, 2, dtype=torch.int64)
    output = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=True)
    layers = list(getattr(getattr(output, "past_key_values", None), "layers", ()))
    if not layers:
        raise Error("it keeps no cache of keys and values")
    for index, layer in enumerate(layers):
        if type(layer) not in _LAYERS_OF_KEYS_AND_VALUES or layer.keys is None:
            raise Error(
                f"the cache of layer {index} is a {type(layer).__name__}, "
                "which does not simply hold keys and values by position"
            )
    return layers
