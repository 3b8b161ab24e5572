"""Data as earlier releases wrote it."""

import json
from pathlib import Path

REMOVED = {"cfg_schedule", "cfg_keep_answer", "cfg_guard"}


def expected_from(path: Path):
    """A released export as today's release would write it: steered by the plain formula."""

    def upgraded(settings):
        is_guarded = settings.get("cfg_guard")
        if is_guarded or settings.get("cfg_schedule") == "lasting":
            settings |= {"cfg_scale": (1 + settings["cfg_scale"]) / 2, "cfg_plausibility": 0.1}
            for row in settings.get("cfg_prompts", []):
                row["weight"] /= 2
        if is_guarded:
            settings["cfg_max_tokens"] = 48
        return {name: value for name, value in settings.items() if name not in REMOVED}

    def visit(fields):
        if "steering" in fields:
            fields["steering"]["settings"] = upgraded(fields["steering"]["settings"])
        if "defaults" in fields:
            fields["defaults"] = upgraded(fields["defaults"])
        if "tiller" in fields and "cfg_scale" in fields["tiller"]:
            fields["tiller"]["cfg_scale"] = (1 + fields["tiller"]["cfg_scale"]) / 2
        return fields

    return json.loads(path.read_bytes(), object_hook=visit)
