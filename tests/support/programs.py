"""Programs that some tests need and that no Python package brings."""

import os
import shutil

import pytest


def missing(name: str):
    """Skip the test; in CI, which installs everything, fail it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def required_program(name: str) -> str:
    return shutil.which(name) or missing(name)
