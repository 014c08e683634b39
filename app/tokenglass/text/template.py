"""Runs a chat template in Jinja's sandbox, with the helpers that transformers offers it."""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's text for training. Here it only passes it on."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _PublicNamespace(Namespace):
    """Refuses private names, through which a template could pose as another kind of object."""

    def __init__(self, /, *pairs: Any, **named: Any) -> None:
        super().__init__()
        for name, value in dict(*pairs, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace can't hold the private name {name}")
        super().__setitem__(name, value)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON. Jinja's own filter would escape the text for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _environment() -> jinja2.Environment:
    environment = ImmutableSandboxedEnvironment(
        extensions=[loopcontrols, _GenerationTag], trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(
        raise_exception=_raise_exception,
        strftime_now=lambda pattern: datetime.now().strftime(pattern),
        # Functions, since a class would give the template its unbound methods.
        dict=lambda *pairs, **named: dict(*pairs, **named),
        namespace=lambda *pairs, **named: _PublicNamespace(*pairs, **named),
    )
    return environment


def compile_template(source: str) -> jinja2.Template:
    return _environment().from_string(source)


def control_tokens(
    added: Iterable[Any], source: str, declared: Container[str] | None = None
) -> list[str]:
    """List the special ones among added tokens, and those that are declared or in the template."""
    written = ""
    with suppress(jinja2.TemplateError):  # the first prompt will report it
        written = "\0".join(template_literals(source))

    def is_control(text: str) -> bool:
        return text in declared if declared is not None else text in written and not text.isspace()

    return [token.content for token in added if token.special or is_control(token.content)]


def template_literals(source: str) -> list[str]:
    """List the pieces of text and the string constants in a template."""
    tree = _environment().parse(source)
    constants = (node.value for node in tree.find_all(nodes.Const))
    texts = [node.data for node in tree.find_all(nodes.TemplateData)]
    return texts + [value for value in constants if isinstance(value, str)]
