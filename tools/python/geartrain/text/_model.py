"""A language model with its tokenizer, and its streams of text."""

import dataclasses
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from geartrain._error import Error
from geartrain._model import Model
from geartrain.text._checks import whole_number
from geartrain.text._conversations import Conversations
from geartrain.text._sampling import Sampler, Sampling

if TYPE_CHECKING:
    from geartrain.text._tokenizer import TextPieces, Tokenizer


class ContextFullError(Error):
    """A prompt, or a prompt with its answer, has more tokens than the context holds."""

    __module__ = "geartrain.text"


@dataclasses.dataclass
class _Record:
    """What a generator tells its stream. A reference to that would delay freeing the session."""

    prompt: list[int]
    tokens: list[int] = dataclasses.field(default_factory=list)
    reused: int = 0
    finish_reason: str | None = None


class Stream(Iterator[str]):
    """The pieces of one answer, from `TextModel.stream`. Each is computed when it is asked for."""

    def __init__(self, pieces: Generator[str, None, None], record: _Record) -> None:
        self._pieces, self._record = pieces, record

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """Ends it early and frees its memory, as dropping it does."""
        self._pieces.close()

    @property
    def prompt_tokens(self) -> list[int]:
        return list(self._record.prompt)

    @property
    def tokens(self) -> list[int]:
        """Those made so far, with the end token if one came."""
        return list(self._record.tokens)

    @property
    def reused_count(self) -> int:
        """How many of the prompt's tokens an earlier stream had already read."""
        return self._record.reused

    @property
    def finish_reason(self) -> str | None:
        """Once the answer is whole, "end_token" or "max_new_tokens"."""
        return self._record.finish_reason


class TextModel:
    """A language model, from `from_pretrained`. Many threads may stream from it at once.

    Attributes:
        context_size: the most tokens that a conversation can hold.
        chat_template: its source, or None for a model that only continues text.
        model: the `geartrain.Model`, for its reports.
    """

    def __init__(
        self, model: Model, tokenizer: "Tokenizer", description: Mapping[str, Any], most_idle: int
    ) -> None:
        self.model, self.chat_template = model, tokenizer.chat_template
        self.context_size: int = description["context_size"]
        self._tokenizer = tokenizer
        self._end_tokens = frozenset(description["end_tokens"])
        self._defaults = Sampling(**description["sampling"])
        self._conversations = Conversations(model, most_idle)

    def stream(
        self,
        messages_or_text: Sequence[Mapping[str, Any]] | str,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
        *,
        repetition_penalty: float | None = None,
        template_variables: Mapping[str, Any] | None = None,
    ) -> Stream:
        """Answers messages or continues text, in pieces that hold whole characters.

        Args:
            messages_or_text: the whole conversation, as dicts with a "role" and a "content".
            max_new_tokens: by default, it goes on to an end token.
            temperature: 0 takes the likeliest token. By default it is the model's own, as are
                `top_p`, `top_k` and `repetition_penalty`.
            top_p: keeps the likeliest tokens that together have this probability.
            top_k: keeps this many of the likeliest tokens, or all if it is 0.
            seed: makes the draws repeatable.
            repetition_penalty: above 1, makes the tokens that have occurred less likely.
            template_variables: further variables of the chat template, such as "tools".

        Raises:
            ContextFullError: here if the prompt does not fit, and from the stream if the answer
                does not.
            Error: on any other failure.
        """
        if max_new_tokens is not None:
            whole_number(max_new_tokens, "max_new_tokens", 0)
        settings = Sampling(temperature, top_p, top_k, repetition_penalty, seed)
        prompt = self._tokenizer.encode(messages_or_text, template_variables)
        if not prompt:
            raise Error("the prompt has no tokens, so there is nothing to continue")
        if len(prompt) > self.context_size:
            raise self._context_full(f"the prompt has {len(prompt)}")
        record, sampler = _Record(prompt), Sampler(settings.over(self._defaults), prompt)
        pieces = self._tokenizer.pieces(prompt if isinstance(messages_or_text, str) else ())
        return Stream(self._pieces(record, sampler, max_new_tokens, pieces), record)

    def forget(self) -> None:
        """Frees the idle conversations that are kept for later prompts to start from."""
        self._conversations.forget()

    def _pieces(
        self, record: _Record, sampler: Sampler, most: int | None, pieces: "TextPieces"
    ) -> Generator[str, None, None]:
        for token in self._tokens(record, sampler, most):
            if piece := pieces.add(token):
                yield piece
        if piece := pieces.rest():
            yield piece
        if record.finish_reason is None:
            counts = f"the prompt has {len(record.prompt)} and the answer {len(record.tokens)}"
            raise self._context_full(counts)

    def _tokens(self, record: _Record, sampler: Sampler, most: int | None) -> Iterator[int]:
        """Ends with no `finish_reason` when the context is full."""
        if most == 0:
            record.finish_reason = "max_new_tokens"
            return
        conversation = self._conversations.open(record.prompt)
        record.reused = len(conversation.tokens)
        unread = record.prompt[record.reused :]
        while record.finish_reason is None and len(conversation.tokens) < self.context_size:
            token = sampler.choose(self._conversations.read(conversation, unread))
            record.tokens.append(token)
            unread = [token]
            if token in self._end_tokens:
                record.finish_reason = "end_token"
                break
            if len(record.tokens) == most:
                record.finish_reason = "max_new_tokens"
            elif len(record.tokens) == 1:
                self._conversations.keep_copy(conversation)
            yield token
        self._conversations.keep(conversation)

    def _context_full(self, counts: str) -> ContextFullError:
        return ContextFullError(
            f"the context is full: it holds {self.context_size} tokens, and {counts}; "
            "shorten the conversation, or load the model with a larger context_size"
        )
