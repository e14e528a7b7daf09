"""The exception that invalid input raises."""

from collections.abc import Callable, Iterator
from string.templatelib import Template, convert
from typing import NamedTuple

type Message = str | Template


class Parameter(NamedTuple):
    """A parameter that a message mentions. Each interface formats it in its own syntax."""

    name: str
    suggested_value: str | None = None

    def __str__(self) -> str:
        if self.suggested_value is None:
            return f"`{self.name}`"
        return f'{self.name}="{self.suggested_value}"'


class InputError(ValueError):
    """The data or an argument is invalid. A field that does not apply is None.

    parameter: The name of the invalid parameter.
    column: The name of the invalid column.
    value: The invalid argument, or an example of the column's invalid values.
    row_count: The number of invalid rows.
    hint: How to correct the input. The message ends with it.
    """

    def __init__(
        self,
        message: Message,
        *,
        column: str | None = None,
        value: object = None,
        row_count: int | None = None,
        hint: Message | None = None,
    ) -> None:
        cause, correction = [*_split_message(message)], [*_split_message(hint or "")]
        self._parts = [*cause, " ", *correction] if hint else cause
        self.parameter = next((part.name for part in cause if isinstance(part, Parameter)), None)
        self.column, self.value, self.row_count = column, value, row_count
        self.hint = "".join(map(str, correction)) or None
        super().__init__(self.format_message(str))

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        return "".join(
            format_parameter(part) if isinstance(part, Parameter) else part for part in self._parts
        )


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _split_message(message: Message) -> Iterator[str | Parameter]:
    for part in [message] if isinstance(message, str) else message:
        if isinstance(part, str):
            yield part
        elif isinstance(part.value, Parameter):
            yield part.value
        else:
            yield format(convert(part.value, part.conversion), part.format_spec)
