import openai
import pytest

from tests.support.servers import Server


@pytest.fixture(scope="session")
def api(tiny_model_path):
    """The tiny SentencePiece model behind a context of 512."""
    with Server("backend", "-m", tiny_model_path, "-c", 512, "--metrics", "-a", "tiny") as server:
        yield server


@pytest.fixture
def client(api):
    with openai.OpenAI(base_url=f"{api.url}/v1", api_key="none", max_retries=0) as client:
        yield client
