"""Generation settings, declared once. Validation, reports, controls and flags follow from that."""

from tiller.settings.declaration import Declaration
from tiller.settings.generation import GenerationSettings
from tiller.settings.parsing import SettingError, parse_settings, request_schema
from tiller.settings.reports import controls, declarations, report
from tiller.settings.values import NegativeMode, Prompt, WeightedPrompt

__all__ = [
    "Declaration",
    "GenerationSettings",
    "NegativeMode",
    "Prompt",
    "SettingError",
    "WeightedPrompt",
    "controls",
    "declarations",
    "parse_settings",
    "report",
    "request_schema",
]
