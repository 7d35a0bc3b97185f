"""Generates text with a causal language model from transformers. See docs/generation.md.

>>> chat = geartrain.text.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
>>> for piece in chat.stream([{"role": "user", "content": "What is a gear?"}]):
...     print(piece, end="")
"""

from geartrain.text._load import from_pretrained
from geartrain.text._model import ContextFullError, Stream, TextModel

__all__ = ["ContextFullError", "Stream", "TextModel", "from_pretrained"]
