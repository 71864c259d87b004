"""Messages that mark parameter names, so that each interface can display them in its own syntax."""

from __future__ import annotations

import string
from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from string.templatelib import Template


@dataclass(frozen=True)
class Parameter:
    """A reference to a public parameter, optionally with its value.

    >>> str(Parameter("max_gap")), str(Parameter("max_gap", None))
    ('max_gap', 'max_gap=None')
    """

    name: str
    value: object = ...

    @property
    def has_value(self) -> bool:
        return not isinstance(self.value, EllipsisType)

    def __str__(self) -> str:
        if not self.has_value:
            return self.name
        return f"{self.name}={self.value!r}" if isinstance(self.value, str) else f"{self.name}={self.value}"


class Message(str):
    """A string in Python syntax that retains its `Parameter` parts. Pass it to an exception, a warning or a logger.

    A part is a `str`, a `Parameter`, another `Message`, or a template string that interpolates any of them. Modules
    that must run on Python 3.12 pass separate parts instead of a template string. Plain text is never rewritten.

    >>> message = Message("max_gap.csv violates ", Parameter("max_gap", 0.1), ".")
    >>> message
    'max_gap.csv violates max_gap=0.1.'
    >>> message.render_text(lambda parameter: f"--{parameter.name} {parameter.value}")
    'max_gap.csv violates --max_gap 0.1.'
    """

    parts: tuple[str | Parameter, ...]

    def __new__(cls, *parts: str | Parameter | Template) -> Self:
        flat_parts = tuple(flat_part for part in parts for flat_part in _flatten_part(part))
        message = super().__new__(cls, "".join(map(str, flat_parts)))
        message.parts = flat_parts
        return message

    def render_text(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the text, with each parameter formatted by `format_parameter`."""
        return "".join(format_parameter(part) if isinstance(part, Parameter) else part for part in self.parts)


def get_message(error: BaseException) -> Message:
    """Return the message of an exception or warning, with its parameter marks if it has any."""
    return error.args[0] if len(error.args) == 1 and isinstance(error.args[0], Message) else Message(str(error))


def _flatten_part(part: str | Parameter | Template) -> list[str | Parameter]:
    if isinstance(part, Message):
        return list(part.parts)
    if isinstance(part, (str, Parameter)):
        return [part]
    flat_parts: list[str | Parameter] = []
    for item in part:
        if isinstance(item, str):
            flat_parts.append(item)
        elif isinstance(item.value, (Message, Parameter)):
            flat_parts += _flatten_part(item.value)
        else:
            flat_parts.append(format(string.Formatter().convert_field(item.value, item.conversion), item.format_spec))
    return flat_parts
