"""A pytest plugin that marks each test by the fixtures it uses, and allows no skip in CI."""

import os

import pytest

MARKERS = {
    "real_model": {"test_model_path", "test_model_f32_path"},
    "browser": {"browser", "firefox"},
}


def pytest_configure(config):
    for marker, fixtures in MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: uses {' or '.join(sorted(fixtures))}")


def pytest_itemcollected(item):
    used = _fixtures_used(item)
    for marker, fixtures in MARKERS.items():
        if used & fixtures:
            item.add_marker(marker)


def _fixtures_used(item):
    """The test's fixtures, with those that a parameter names for `request.getfixturevalue`."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    pending = [value for value in parameters if isinstance(value, str)]
    used = set(item.fixturenames)
    while pending:
        name = pending.pop()
        for definition in item.session._fixturemanager.getfixturedefs(name, item) or ():
            used.add(name)
            pending += set(definition.argnames) - used
    return used


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI. {reason}"
    return report
