"""Turns text and messages into tokens, and tokens into text as they come."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from geartrain._error import Error
from geartrain.text._template import Template

_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")
# As many tokens as a character can have bytes.
_CONTEXT_TOKENS = 4


class Tokenizer:
    """It is made from what `_export.describe_tokenizer` gives."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self._backend = tokenizers.Tokenizer.from_str(description["json"])
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = description["split_special_tokens"]
        added = self._backend.get_added_tokens_decoder()
        self._special = {number for number, token in added.items() if token.special}
        self._named_tokens: dict[str, str] = description["named_tokens"]
        self.chat_template: str | None = description["chat_template"]

    @functools.cached_property
    def _template(self) -> Template:
        if self.chat_template is None:
            raise Error("this model has no chat template, so it takes text and not messages")
        return Template(self.chat_template, self._named_tokens)

    def encode(self, prompt: object, variables: Mapping[str, Any] | None = None) -> list[int]:
        plain = isinstance(prompt, str)
        if plain and variables is not None:
            raise Error("template_variables need messages, since text passes through no template")
        if isinstance(prompt, str):
            text = prompt
        else:
            messages = _checked_messages(prompt)
            text = self._template.render(messages, variables)
        try:
            text.encode()
            # A template writes its own special tokens. Only the batch form releases the GIL.
            [encoding] = self._backend.encode_batch([text], add_special_tokens=plain)
        except Exception as error:
            raise Error(f"the prompt cannot be turned into tokens: {error}") from error
        return list(encoding.ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._backend.decode(tokens, skip_special_tokens=True))

    def pieces(self, continued: Sequence[int] = ()) -> "TextPieces":
        return TextPieces(self, continued)

    def spelling(self, token: int) -> str | None:
        """None for a token that decoding skips."""
        return None if token in self._special else self._backend.id_to_token(token)


def _checked_messages(messages: object) -> list[Mapping[str, Any]]:
    example = '[{"role": "user", "content": "Hello"}]'
    if not isinstance(messages, (list, tuple)) or not messages:
        raise Error(f"the prompt must be text or a list such as {example}, not {messages!r:.80}")
    for index, message in enumerate(messages):
        has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not has_role or (message.get("content") is None and "tool_calls" not in message):
            raise Error(f"message {index} must have a role and a content, as in {example}")
    return list(messages)


class TextPieces:
    """Gives the text of tokens in pieces that join to what the tokenizer decodes from them all.

    How a token is written depends on its neighbours, so it is decoded with the few before it. The
    first are those that the text continues, without which a decoder may drop a leading space.
    """

    def __init__(self, tokenizer: Tokenizer, continued: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        spellings = [(token, tokenizer.spelling(token)) for token in continued]
        words = [token for token, word in spellings if word and not _BYTE_TOKEN.fullmatch(word)]
        self._window = words[-_CONTEXT_TOKENS:]
        self._given = len(tokenizer.decode(self._window))  # Characters of the window's text.

    def add(self, token: int) -> str:
        spelling = self._tokenizer.spelling(token)
        if spelling is None:
            return ""
        self._window.append(token)
        # A run of byte tokens is replaced as a whole if any part of it is not UTF-8.
        if _BYTE_TOKEN.fullmatch(spelling):
            return ""
        text = self._tokenizer.decode(self._window)
        # The next token may complete a character that ends the text.
        held = int(text.endswith("\N{REPLACEMENT CHARACTER}"))
        piece = text[self._given : len(text) - held]
        if len(self._window) > 2 * _CONTEXT_TOKENS:
            del self._window[:-_CONTEXT_TOKENS]
            text = self._tokenizer.decode(self._window)
        self._given = len(text) - held
        return piece

    def rest(self) -> str:
        return self._tokenizer.decode(self._window)[self._given :]
