"""Renders a model's chat template in Jinja's sandbox, with what transformers offers templates."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.sandbox

from geartrain._error import Error


class _GenerationTag(jinja2.ext.Extension):
    """It marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(["name:endgeneration"], drop_needle=True))


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: str) -> NoReturn:
    raise Error(f"the chat template refuses these messages: {message}")


def _format_now(format: str) -> str:
    return datetime.datetime.now().strftime(format)


class Template:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[_GenerationTag, jinja2.ext.loopcontrols],
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_refuse, strftime_now=_format_now)
        try:
            self._template = sandbox.from_string(source)
        except Exception as error:
            raise Error(f"the model's chat template cannot be read: {error}") from error
        self._defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        self._named_tokens = named_tokens

    def render(self, messages: Sequence[object], variables: Mapping[str, Any] | None) -> str:
        if variables is not None and (
            not isinstance(variables, Mapping) or "messages" in variables
        ):
            raise Error("template_variables must be a dict, without the key 'messages'")
        known = {**self._defaults, **self._named_tokens, **(variables or {}), "messages": messages}
        try:
            return str(self._template.render(known))
        except Error:
            raise
        except Exception as error:
            raise Error(f"the chat template failed: {type(error).__name__}: {error}") from error
