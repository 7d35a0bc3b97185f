"""Sessions with the tokens that they have read, and the idle ones that later prompts start from.

The export addresses its whole cache by position, and hides the rows beyond the tokens of a call.
So a session goes back to any earlier position simply by being called there.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy
from numpy.typing import NDArray

from geartrain._error import Error
from geartrain._model import Model, Session
from geartrain.text._sampling import Floats

# The most tokens in a call. A longer piece would hold up the other streams that it rides with.
PIECE_TOKENS = 64
# Reading fewer again costs no more than a copy does.
_LEAST_SHARED_TOKENS = 8

_Result = TypeVar("_Result")


class Conversation(NamedTuple):
    """It belongs to one stream."""

    session: Session
    tokens: list[int]


class _Idle(NamedTuple):
    """It is only ever copied, so no stream can spoil it."""

    session: Session
    tokens: NDArray[numpy.int64]


def _shared_length(one: NDArray[numpy.int64], other: NDArray[numpy.int64]) -> int:
    length = min(len(one), len(other))
    differences = numpy.flatnonzero(one[:length] != other[:length])
    return int(differences[0]) if len(differences) else length


class Conversations:
    def __init__(self, model: Model, most_idle: int) -> None:
        self._model, self._most_idle = model, most_idle
        self._lock = threading.Lock()
        _ALL.add(self)
        self._idle: list[_Idle] = []  # The one that was used last is last.

    def open(self, prompt: Sequence[int]) -> Conversation:
        """One that has read as much of the prompt as any has, short of its last token."""
        source, shared = self._longest_match(numpy.array(prompt[:-1], numpy.int64))
        if source is not None:
            with contextlib.suppress(Error):
                return Conversation(source.copy(), list(prompt[:shared]))
            del source  # There is no room for a copy, so its memory may be needed.
        return Conversation(self._with_room(self._model.session), [])

    def read(self, conversation: Conversation, tokens: Sequence[int]) -> Floats:
        """Appends at least one token, and gives the logits of the one that follows."""
        for start in range(0, len(tokens), PIECE_TOKENS):
            piece = tokens[start : start + PIECE_TOKENS]
            ids = numpy.array([piece], numpy.int64)
            position = numpy.array(len(conversation.tokens), numpy.int64)
            logits: Floats = self._with_room(conversation.session, ids, position)
            conversation.tokens.extend(piece)
        return logits

    def keep_copy(self, conversation: Conversation) -> None:
        """Lets other streams start from a conversation that goes on."""
        if self._is_worth_keeping(conversation):
            try:
                session = conversation.session.copy()
            except Error:
                return  # There is no room for it, and the stream does not need it.
            self.keep(Conversation(session, conversation.tokens))

    def keep(self, conversation: Conversation) -> None:
        """Takes over one that has ended, in place of those that it continues."""
        if not self._is_worth_keeping(conversation):
            return
        new = _Idle(conversation.session, numpy.array(conversation.tokens, numpy.int64))
        with self._lock:
            idle = [i for i in self._idle if _shared_length(i.tokens, new.tokens) < len(i.tokens)]
            self._idle = [*idle, new][-self._most_idle :]

    def forget(self) -> bool:
        """Frees the idle ones, and gives whether there were any."""
        with self._lock:
            idle, self._idle = self._idle, []
        return bool(idle)

    def _is_worth_keeping(self, conversation: Conversation) -> bool:
        return self._most_idle > 0 and len(conversation.tokens) >= _LEAST_SHARED_TOKENS

    def _longest_match(self, tokens: NDArray[numpy.int64]) -> tuple[Session | None, int]:
        with self._lock:
            matches = (
                (_shared_length(idle.tokens, tokens), i) for i, idle in enumerate(self._idle)
            )
            shared, index = max(matches, default=(0, 0))
            if shared < _LEAST_SHARED_TOKENS:
                return None, 0
            self._idle.append(self._idle.pop(index))
            return self._idle[-1].session, shared

    def _with_room(self, call: Callable[..., _Result], *args: object) -> _Result:
        """Idle conversations give way where memory is short. A failed call changes nothing."""
        try:
            return call(*args)
        except Error as error:
            is_short = "out of memory" in str(error) or "memory_budget" in str(error)
            if not (is_short and self.forget()):
                raise
        return call(*args)


_ALL: "weakref.WeakSet[Conversations]" = weakref.WeakSet()


def _unlock_all() -> None:
    """A forked child lacks the threads that held the locks. What they guard is always whole."""
    for conversations in _ALL:
        conversations._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_all)
