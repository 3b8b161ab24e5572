"""How the fields of a request are read."""

from typing import Any

from pydantic import BaseModel, model_validator


def without_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: value for key, value in data.items() if value is not None}
    return data


class RequestFields(BaseModel, strict=True, defer_build=True):
    """No value is converted to another type, and a null counts as an absent field."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        return without_nulls(data)
