"""The metadata of a setting, and how it becomes a pydantic field."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

INT_MAX = 2**31 - 1
# A bound far above any useful value, and small enough that no logit overflows.
MAX_MAGNITUDE = 10_000

ControlType = Literal[
    "number", "integer", "boolean", "text", "multiline", "strings", "json", "choice"
]
_CONTROL_TYPES = {bool: "boolean", int: "integer", float: "number"}


class SettingsGroup(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """Some of the fields of `GenerationSettings`."""


@dataclass(frozen=True)
class Declaration:
    label: str
    help: str
    group: str
    type: ControlType
    minimum: float | None = None
    maximum: float | None = None
    clamped: bool = False
    """A value out of range moves to the nearest bound, as in llama-server, and is no error."""
    slider: tuple[float, float, float] | None = None
    """The minimum, maximum and step of the chat's slider."""
    choices: tuple[tuple[str | int, str], ...] = ()
    aliases: tuple[str, ...] = ()
    """Other names in a request. The setting's own name wins, then the first of these."""
    flags: tuple[str, ...] = ()
    """llama-server's flags. Every setting also has `--its-own-name`."""
    variable: str | None = None
    in_chat: bool = True
    chat_default: Any = None
    """The chat's default, if it differs from the API's. A flag overrides it."""
    adds_up: bool = False
    """A request's entries are added to the default list, so an empty list clears nothing."""
    joined_by: tuple[str, ...] = ()
    """Other servers' list fields, whose strings are added to this setting's list."""

    def check_number(self, value: object) -> object:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError("must be a number")
        low, high = self.minimum, self.maximum
        assert low is not None and high is not None, "a number's declaration gives its range"
        if self.clamped:
            return min(max(value, low), high)
        if not low <= value <= high:
            raise ValueError(f"must be between {low} and {high}")
        return value


def setting(
    default: Any, label: str, help: str, bounds: tuple[float, float] | None = None, **details: Any
) -> Any:
    """A pydantic field that carries its `Declaration`. `type` defaults to that of `default`."""
    inferred = "choice" if "choices" in details else _CONTROL_TYPES.get(type(default), "text")
    control = details.pop("type", inferred)
    low, high = bounds or (None, None)
    declaration = Declaration(label, help, type=control, minimum=low, maximum=high, **details)
    field = Field(default, title=label, description=help, strict=control == "boolean" or None)
    field.metadata.append(declaration)
    if bounds:
        field.metadata.append(BeforeValidator(declaration.check_number))
        if not declaration.clamped:
            field.json_schema_extra = {"minimum": low, "maximum": high}
    return field
