import pytest

from tests.support.servers import Server

# It writes the thoughts of earlier turns too.
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}{{ m.content }}{% endfor %}"
)


@pytest.fixture(scope="session")
def api(tiny_model_path):
    with Server(
        "backend", "-m", tiny_model_path, "-c", 2048, "-t", 1, "--chat-template", TEMPLATE
    ) as server:
        yield server
