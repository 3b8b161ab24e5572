"""What a person keeps besides chats: presets, prompt templates, characters and a persona."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, StringConstraints

from tiller.records.cards import Card
from tiller.records.chat import Steering

# A steering's `template` is one of the backend's ids, or this and the name of a Template.
OWN_TEMPLATE = "own:"
MAX_NAME_LENGTH = 80

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH)
]


class LibraryEntry(BaseModel):
    kind: ClassVar[str]
    name: Name


class Preset(LibraryEntry):
    kind = "preset"
    steering: Steering
    # An empty chat shows the description, and trying the preset puts the example in the composer.
    description: str = ""
    example: str = ""


class Template(LibraryEntry):
    kind = "template"
    source: Annotated[str, StringConstraints(min_length=1)]
    stop: list[str] = []
    default_system: str = ""


class Character(LibraryEntry):
    kind = "character"
    # The version of the character card specification.
    version: Literal[2, 3] = 3
    # The card's fields, those that Tiller has no use for included.
    data: dict[str, Any]
    # A PNG file in base64.
    picture: str = ""

    @property
    def card(self) -> Card:
        return Card.model_validate(self.data)


class Persona(LibraryEntry):
    """The user's name and self-description in character chats."""

    kind = "persona"
    name: Name = "Persona"
    user: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_NAME_LENGTH)] = ""
    description: str = ""

    @property
    def display_name(self) -> str:
        return self.user or "User"


class ChosenModel(LibraryEntry):
    """The model that a person picked last, with which their new chats begin."""

    kind = "model"
    name: Name = "Model"
    model: str = ""


class ChosenTools(LibraryEntry):
    """The `server_tools` with which a person began their last chat, and so begins the next."""

    kind = "tools"
    name: Name = "Tools"
    server_tools: str


class ToolPermission(LibraryEntry):
    """An MCP tool that runs unasked, named by its digest. No export or import carries one."""

    kind = "tool permission"


@cache
def built_in_presets() -> list[Preset]:
    text = files("tiller.records").joinpath("presets.toml").read_text(encoding="utf-8")
    return [Preset.model_validate(table) for table in tomllib.loads(text)["preset"]]
