"""Which tests a marker selects, and what a skip does in CI."""

import pytest

pytest_plugins = ["pytester"]

TESTS = """
import pytest

@pytest.fixture
def test_model_path(): ...
@pytest.fixture
def browser(): ...
@pytest.fixture
def model_server(test_model_path): ...
@pytest.fixture
def tiny_server(): ...

def test_plain(): ...
def test_page(browser): ...
def test_reply(model_server): ...
@pytest.mark.parametrize("server", ["tiny_server", "model_server"])
def test_named(request, server): request.getfixturevalue(server)
"""


@pytest.fixture
def run(pytester, pytestconfig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *flags):
        pytester.makepyfile(source)
        return pytester.runpytest_subprocess("-p", "tests.support.selection", "-rA", *flags)

    return run


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["-m", "not real_model and not browser"], ["test_plain", "test_named[tiny_server]"]),
        (["-m", "browser"], ["test_page"]),
        (["-m", "real_model"], ["test_reply", "test_named[model_server]"]),
    ],
)
def test_a_test_is_selected_by_the_fixtures_that_it_uses(run, flags, names):
    lines = run(TESTS, *flags).outlines
    assert [line.partition("::")[2] for line in lines if line.startswith("PASSED")] == names


@pytest.mark.parametrize(
    "source",
    [
        "def test_it(): pytest.skip('No GPU')",
        "@pytest.mark.skip('No GPU')\ndef test_it(): ...",
        "pytest.skip('No GPU', allow_module_level=True)",
    ],
)
def test_a_skip_fails_only_in_ci(run, monkeypatch, source):
    monkeypatch.delenv("CI", raising=False)
    run(f"import pytest\n{source}").assert_outcomes(skipped=1)
    monkeypatch.setenv("CI", "1")
    result = run(f"import pytest\n{source}")
    assert result.ret in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED)
    result.stdout.fnmatch_lines(["No test may be skipped in CI.*No GPU"])
