"""A chat in the terminal: python -m geartrain.text NAME."""

import argparse
import contextlib
import io
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geartrain._error import Error
from geartrain.text._checks import whole_number
from geartrain.text._load import LEAST_CONTEXT_SIZE, from_pretrained
from geartrain.text._model import ContextFullError, TextModel
from geartrain.text._sampling import Sampling

_RESTART = "/new"
# A model's words must not steer the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SAMPLING = {
    "temperature": (float, "0 takes the likeliest token"),
    "top_p": (float, "keep the likeliest tokens that together have this probability"),
    "top_k": (int, "keep this many of the likeliest tokens"),
    "repetition_penalty": (float, "above 1, tokens that have occurred are less likely"),
    "seed": (int, "makes the draws repeatable"),
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m geartrain.text",
        description="Chats with a language model, or continues each line if it has no template.",
    )
    parser.add_argument("name", help="a name on Hugging Face's hub, or a folder")
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help="the most in an answer")
    for name, (kind, text) in _SAMPLING.items():
        parser.add_argument("--" + name.replace("_", "-"), type=kind, metavar="N", help=text)
    parser.add_argument("--context-size", type=int, metavar="N", help="the most tokens in a chat")
    parser.add_argument("--config", type=Path, metavar="FILE", help="JSON or Protobuf text")
    parser.add_argument("--revision", help="a branch, tag or commit on the hub")
    parser.add_argument("--device", default="auto", help="a name from `geartrain devices`")
    parser.add_argument("--threads", type=int, metavar="N", help="default: all cores")
    options = parser.parse_args()
    options.sampling = {name: getattr(options, name) for name in _SAMPLING}
    least = {"max_new_tokens": 0, "context_size": LEAST_CONTEXT_SIZE, "threads": 1}
    try:
        Sampling(**options.sampling)
        for name, bound in least.items():
            if getattr(options, name) is not None:
                whole_number(getattr(options, name), name, bound)
        options.config = options.config and options.config.read_text(encoding="utf-8")
    except (Error, OSError) as error:
        parser.error(str(error))
    except UnicodeError:
        parser.error(f"{options.config} is not UTF-8")
    return options


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _typed_lines() -> Iterator[str]:
    # Importing it gives `input` editing and a history.
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401
    while True:
        try:
            if sys.stdout.isatty():
                yield input("> ")
            else:
                print("> ", end="", file=sys.stderr, flush=True)
                yield input()
        except KeyboardInterrupt:
            _say("\nCtrl-D leaves.")
        except EOFError:
            _say("")
            return


class _Chat:
    def __init__(self, model: TextModel, options: argparse.Namespace) -> None:
        self._model = model
        self._settings: dict[str, Any] = {"max_new_tokens": options.max_new_tokens}
        self._settings |= options.sampling
        system = options.system
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self._messages = self._opening
        if self._opening and model.chat_template is None:
            raise Error("--system needs a chat template, and this model has none")

    def take(self, line: str) -> None:
        if line.strip() == _RESTART:
            self._messages = self._opening
        elif line.strip():
            self._answer(line)

    def _answer(self, line: str) -> None:
        asked = [*self._messages, {"role": "user", "content": line}]
        prompt = line if self._model.chat_template is None else asked
        stream, pieces = self._model.stream(prompt, **self._settings), []
        try:
            for piece in stream:
                pieces.append(piece)
                shown = _CONTROL_CHARACTERS.sub("", piece) if sys.stdout.isatty() else piece
                print(shown, end="", flush=True)
        finally:
            # An answer that was cut short is still what the user has read.
            if stream.tokens:
                self._messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]
            print(flush=True)


def _run(options: argparse.Namespace) -> None:
    model = from_pretrained(
        options.name,
        options.config,
        context_size=options.context_size,
        revision=options.revision,
        device=options.device,
        threads=options.threads,
        idle_conversations=2,
    )
    chat, continues = _Chat(model, options), model.chat_template is None
    if not sys.stdin.isatty():
        for line in sys.stdin:
            chat.take(line.rstrip("\r\n"))
        return
    _say("This model continues each line." if continues else f"{_RESTART} starts a new chat.")
    _say("Ctrl-C stops an answer, and Ctrl-D leaves.")
    for line in _typed_lines():
        try:
            chat.take(line)
        except KeyboardInterrupt:
            pass
        except ContextFullError as error:
            _say(f"error: {error}" + ("" if continues else f". {_RESTART} starts a new chat."))
        except Error as error:
            _say(f"error: {error}")


def main() -> int:
    options = _parse_arguments()
    for file in (sys.stdin, sys.stdout):
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(errors="replace")
    try:
        _run(options)
    except (Error, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            _say(f"error: {error}")
        if isinstance(error, OSError):
            # Python would fail again as it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        # Dying of the signal lets a shell script stop too.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return 0


if __name__ == "__main__":
    sys.exit(main())
