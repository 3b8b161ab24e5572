"""No setting is accepted and then ignored. tests/sampling checks what each one computes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.api.helpers import complete, post
from tests.support.tiny_models import EOS
from tiller.protocol.rules import RULES_GROUP
from tiller.settings import declarations
from tiller.settings.values import SAMPLER_LETTERS

NEWLINE = 3 + ord("\n")
OPEN = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 5, "n_predict": 40}
LOOPING = {"temperature": 0, "repeat_penalty": 1, "logit_bias": [["a", 9]]}
PENALISED = LOOPING | {"frequency_penalty": 2}
DRY = LOOPING | {"dry_multiplier": 2}
GUIDED = {"cfg_scale": 4, "cfg_negative_prompt": "once upon a time"}
LONG = "once upon a time " * 40 + "the pirate is in the chat " * 90

# For each setting: a value, and what else must be set for it to matter.
CHANGES = {
    "cfg_negative_prompt": ("you", GUIDED),
    "cfg_scale": (2, GUIDED),
    "cfg_prompts": ([{"prompt": "you", "weight": 2}], {}),
    "cfg_plausibility": (0.5, GUIDED),
    "cfg_max_tokens": (1, GUIDED),
    "cfg_n_keep": (200, GUIDED | {"cfg_negative_prompt": LONG, "context_shift": True}),
    "cfg_offset": (20, GUIDED | {"cfg_max_tokens": 20}),
    "n_predict": (3, {}),
    "stop": (["a"], LOOPING),
    "ignore_eos": (True, {"logit_bias": [[EOS, 99]]}),
    "n_indent": (4, {"grammar": 'root ::= "a\\nb"'}),
    "n_keep": (200, {"prompt": LONG, "context_shift": True}),
    "context_shift": (True, {"prompt": "x" * 500}),
    "temperature": (3, {}),
    "top_k": (2, {}),
    "top_p": (0.3, {}),
    "min_p": (0.5, {}),
    "seed": (6, {}),
    "loop_penalty": (2, LOOPING),
    "repeat_penalty": (5, LOOPING),
    "repeat_last_n": (1, PENALISED),
    "presence_penalty": (20, LOOPING),
    "frequency_penalty": (2, LOOPING),
    "penalize_nl": (False, PENALISED | {"logit_bias": [[NEWLINE, 20]]}),
    "penalty_prompt": ("a " * 30, PENALISED),
    "dry_multiplier": (2, LOOPING),
    "dry_base": (1, DRY),
    "dry_allowed_length": (20, DRY),
    "dry_penalty_last_n": (2, DRY),
    "dry_sequence_breakers": (["a"], DRY),
    "typical_p": (0.2, {}),
    "tfs_z": (0.3, {}),
    "top_n_sigma": (0.3, {}),
    "xtc_probability": (1, {}),
    "xtc_threshold": (0.01, {"xtc_probability": 1}),
    "dynatemp_range": (0.9, {}),
    "dynatemp_exponent": (9, {"dynatemp_range": 0.9}),
    "adaptive_target": (0.02, {"samplers": ["adaptive_p"]}),
    "adaptive_decay": (0, {"samplers": ["adaptive_p"], "adaptive_target": 0.2}),
    "min_keep": (20, {"top_p": 0.1}),
    "samplers": (["temperature"], {"top_k": 1}),
    "mirostat": (1, {"mirostat": 2}),
    "mirostat_tau": (0.5, {"mirostat": 2}),
    "mirostat_eta": (0, {"mirostat": 2, "mirostat_tau": 1}),
    "grammar": ('root ::= "ahoy"', {}),
    "json_schema": ({"const": 7}, {}),
    "logit_bias": ([["you", 99]], {}),
    "banned_strings": (["a"], LOOPING),
    "banned_regex": (["[a-c]"], LOOPING),
}
# These shape a chat's prompts or the answer, and have tests of their own.
ONLY_IN_CHATS = {
    name for name, entry in declarations().items() if entry.group in ("Thinking", "Wishes")
}
# A random model writes no sentences or lists. tests/engine/test_rules.py has one that does.
RULES = {name for name, entry in declarations().items() if entry.group == RULES_GROUP}
ELSEWHERE = RULES | {
    "cfg_negative_mode",
    "cfg_trace",
    "lora",
    "stream",
    "n_probs",
    "post_sampling_probs",
    "cache_prompt",
    "n_cache_reuse",
    "t_max_predict_ms",
    "spec_draft_n_max",
    "spec_draft_p_min",
}


@pytest.mark.parametrize("name", sorted(declarations().keys() - ELSEWHERE - ONLY_IN_CHATS))
def test_a_setting_changes_the_reply(api, name):
    value, context = CHANGES[name]
    without = OPEN | context
    assert (
        complete(api, **without | {name: value})["content"] != complete(api, **without)["content"]
    )


def test_an_uncached_request_repeats_exactly_and_reuses_nothing(api):
    body = {"prompt": "once upon a time " * 9, **OPEN}
    *_, cached = (post(api, "/completion", body) for _ in range(2))
    fresh = [complete(api, **body) for _ in range(3)]
    assert cached["timings"]["cache_n"] > 0
    assert {(a["content"], a["timings"]["cache_n"]) for a in fresh} == {(fresh[0]["content"], 0)}


def extremes(declaration):
    if declaration.type == "boolean":
        return st.booleans()
    low, high = declaration.minimum, declaration.maximum
    near = [1, 2] if declaration.type == "integer" else [1e-38, 1e-4, 0.5, 1, 1.001]
    return st.sampled_from([low, high, *(value for value in [0, *near] if low <= value <= high)])


EXTREMES = st.fixed_dictionaries(
    {"samplers": st.lists(st.sampled_from(list(SAMPLER_LETTERS.values())), unique=True)},
    optional={
        name: extremes(declaration)
        for name, declaration in declarations().items()
        if declaration.type in ("boolean", "integer", "number")
        and name not in ("n_predict", "stream", "ignore_eos", "read_wishes")
    }
    | {
        "logit_bias": st.sampled_from([[[300, 1e300]], [[300, -1e300], [301, False]]]),
        "grammar": st.sampled_from(['root ::= "a"+', "root ::= .*"]),
    },
)


def test_no_mix_of_extreme_values_fails_or_aborts_the_server(api):
    @settings(max_examples=150)
    @given(EXTREMES)
    def check(fields):
        body = {"prompt": "a a a a", "n_predict": 6, **fields}
        # Rules may contradict each other, or the grammar.
        while (response := api.client.post("/completion", json=body)).status_code == 400:
            refused = response.json()["error"]["param"]
            assert refused in RULES, response.text
            del body[refused]
        assert response.status_code == 200, response.text
        answer = response.json()
        for entry in answer.get("completion_probabilities", []):
            assert all(0 <= rival["prob"] <= 1.001 for rival in entry["probs"])

    check()
