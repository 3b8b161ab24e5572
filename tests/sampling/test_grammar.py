import json

import numpy as np
import pytest

from tiller.guards import limits
from tiller.settings import SettingError


@pytest.fixture
def write(sampler, vocabulary):
    """The text of a model that writes noise, guided hard and with a cut-off."""

    def text(**settings):
        made = sampler(weights=[3], cfg_plausibility=0.5, **settings)
        random, tokens = np.random.default_rng(0), []
        while len(tokens) < 500:
            rows = random.standard_normal((2, vocabulary.size), np.float32) * 3
            token = made.sample(list(rows)).token
            if token in vocabulary.end_tokens:
                return vocabulary.detokenize(tokens)
            tokens.append(token)
        raise AssertionError("the reply does not end")

    return text


@pytest.mark.parametrize("guard", [False, True])
def test_a_grammar_holds_under_guidance(write, guard):
    assert write(grammar='root ::= ("yes" | "no") " 歪"', cfg_guard=guard) in ("yes 歪", "no 歪")


def test_a_grammar_saved_on_windows_reads_the_same(write):
    grammar = '# answers\nroot ::= word "!"\nword ::= [a-z]{3}\n'
    assert write(grammar="\ufeff" + grammar.replace("\n", "\r\n")) == write(grammar=grammar)


def test_a_schema_holds_under_guidance(write):
    properties = {"ok": {"type": "boolean"}, "side": {"enum": ["port", "starboard"]}}
    schema = {"properties": properties, "required": ["ok", "side"], "additionalProperties": False}
    reply = json.loads(write(json_schema=schema | {"type": "object"}))
    assert reply["ok"] in (True, False) and reply["side"] in ("port", "starboard")


@pytest.mark.parametrize(
    "settings",
    [
        {"grammar": "root ::= ("},
        {"grammar": 'other ::= "a"'},
        {"grammar": "root ::= missing"},
        {"grammar": "root ::= " + "(" * 5000 + '"a"' + ")" * 5000},
        {"grammar": 'root ::= "' + "a" * limits.MAX_GRAMMAR_BYTES + '"'},
        {"json_schema": {"type": "nonsense"}},
        {"ignore_eos": True, "grammar": 'root ::= "a"'},
    ],
)
def test_what_cannot_be_enforced_names_its_field(sampler, settings):
    with pytest.raises(SettingError) as raised:
        sampler(**settings)
    assert raised.value.field == next(iter(settings))
