import json
from collections import defaultdict

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.api.helpers import HELLO, complete, error_of
from tests.support.tiny_models import FIM_TOKENS, write_tiny_model
from tiller.settings import declarations

CHAT = "/v1/chat/completions"
REPLY = {"role": "assistant", "content": "a"}
IMAGE = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        ("/completion", {"prompt": None}, "prompt"),
        ("/completion", {"prompt": 3}, "prompt"),
        ("/completion", {"prompt": [1, 99999]}, "prompt"),
        ("/completion", {"prompt": [-1]}, "prompt"),
        ("/completion", {"prompt": [1, [2]]}, "prompt"),
        ("/completion", {"temperature": "hot"}, "temperature"),
        ("/completion", {"n_predict": None, "max_tokens": -2}, "max_tokens"),
        ("/completion", {"n": 0}, "'n'"),
        ("/completion", {"stream": "yes"}, "stream"),
        ("/completion", {"grammar": "root ::= ("}, "grammar"),
        ("/completion", {"json_schema": {"type": "nonsense"}}, "json_schema"),
        ("/completion", {"cfg_scale": 2, "cfg_negative_prompt": [2**40]}, "cfg_negative_prompt"),
        ("/completion", {"cfg_negative_prompt": ["a", "b"]}, "cfg_negative_prompt"),
        ("/completion", {"cfg_prompts": [{"prompt": [99999], "weight": 1}]}, "cfg_prompts"),
        ("/v1/completions", {"suffix": 7}, "suffix"),
        ("/v1/completions", {"best_of": 3}, "best_of"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"content": "a"}]}, "messages.0.role"),
        (CHAT, {"messages": [IMAGE]}, "messages"),
        (CHAT, {"messages": [*HELLO, REPLY, REPLY]}, "messages"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "continue_final"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"response_format": {"type": "yaml"}}, "response_format.type"),
        (CHAT, {"cfg_negative_mode": "other"}, "cfg_negative_mode"),
        (CHAT, {"cfg_scale": 2, "cfg_negative_prompt": [1]}, "cfg_negative_prompt"),
        ("/apply-template", {"template": "unknown"}, "template"),
        ("/apply-template", {"template": {"stop": []}}, "source"),
        ("/tokenize", {"content": {}}, "content"),
        ("/detokenize", {"tokens": [99999]}, "tokens"),
    ],
)
def test_a_bad_field_is_named_even_when_streaming(api, path, fields, named):
    body = {"prompt": "a", "messages": HELLO, "stream": True, "n_predict": 1} | fields
    error = error_of(api.client.post(path, json=body), 400)
    assert error["type"] == "invalid_request_error"
    assert named in error["message"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "JSON is not valid"),
        (b"{", "JSON is not valid"),
        (b"[]", "must be a JSON object"),
        (b'{"prompt": "\xed\xa0\x80"}', "JSON is not valid"),
        (b'{"prompt": "a", "temperature": NaN}', "JSON is not valid"),
        (b'{"prompt": "a", "cfg_scale": 1e999}', "cfg_scale"),
    ],
)
def test_a_bad_body_is_a_400_with_its_cause(api, data, cause):
    assert cause in error_of(api.client.post("/completion", content=data), 400)["message"]


def test_unknown_fields_and_nulls_are_ignored(api):
    odd = dict.fromkeys(["n", "top_k", "response_fields", "stop"]) | {"top_a": {"x": []}}
    assert complete(api, **odd)["content"] == complete(api)["content"]


def test_unknown_paths_and_methods_have_the_error_shape(api):
    assert error_of(api.client.get("/model.json"), 404)["type"] == "not_found_error"
    assert error_of(api.client.get("/completion"), 405)


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", CHAT])
def test_the_description_has_every_setting(api, path):
    operation = api.client.get("/openapi.json").json()["paths"][path]["post"]
    properties = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    for name, declaration in declarations().items():
        assert properties[name]["description"] == declaration.help


class SharedFields:
    """Drawing a value costs far more than sending it, and many routes have the same fields.

    A field is drawn for its first route alone, and the others borrow those values.
    """

    def __init__(self, description):
        """Takes each such field out of the later routes of `description`."""
        self._bodies, self._lenders, first = defaultdict(list), defaultdict(dict), {}
        for path, operations in description["paths"].items():
            content = operations.get("post", {}).get("requestBody", {}).get("content", {})
            schema = content.get("application/json", {}).get("schema", {})
            for name, field in list(schema.get("properties", {}).items()):
                is_required = name in schema.get("required", ())
                lender = first.setdefault((name, is_required, json.dumps(field)), path)
                if lender != path:
                    self._lenders[path][name] = lender
                    del schema["properties"][name]
                    schema["required"] = [n for n in schema.get("required", ()) if n != name]

    def variants(self, path, body):
        """The route's nth drawn body, and that with what it borrows from the lenders' nth."""
        number, borrowed = len(self._bodies[path]), {}
        self._bodies[path].append(body)
        for name, lender in self._lenders[path].items():
            lent = self._bodies[lender] or [{}]
            if name in (other := lent[number % len(lent)]):
                borrowed[name] = other[name]
        return [body, borrowed | body] if borrowed else [body]


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_generated_requests_never_fail_the_server(
    api, start_tiller, tiny_model_path, tmp_path, mode
):
    embedder = start_tiller("backend", "-m", tiny_model_path, "--embeddings", "--pooling", "mean")
    reranker = start_tiller("backend", "-m", tiny_model_path, "--reranking")
    servers = {"/v1/embeddings": embedder, "/embedding": embedder, "/v1/rerank": reranker}
    servers["/api/embed"] = embedder
    servers["/slots/{id_slot}"] = start_tiller(
        "backend", "-m", tiny_model_path, "--slot-save-path", tmp_path
    )
    coder = write_tiny_model(tmp_path / "coder.gguf", context_length=512, marks=FIM_TOKENS)
    infilling = ["/infill", "/v1/completions", "/api/generate"]
    servers |= dict.fromkeys(infilling, start_tiller("backend", "-m", coder))
    checks = [not_a_server_error, status_code_conformance, content_type_conformance]
    description = api.client.get("/openapi.json").json()
    shared = SharedFields(description)
    for found in schemathesis.openapi.from_dict(description).get_all_operations():
        operation = found.ok()
        has_input = operation.method.lower() == "post"

        @settings(max_examples=30, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(mode) if has_input else operation.as_strategy())
        def check(case):
            url = servers.get(case.operation.path, api).url
            bodies = [case.body]
            if isinstance(case.body, dict):
                # Valid requests for thousands of tokens prove nothing more, slowly.
                bodies = shared.variants(case.operation.path, case.body | {"n_predict": 3})
            for body in bodies:
                case.body = body
                case.call_and_validate(url, checks=[*checks, response_schema_conformance])

        check()
