"""How a reply gets to keep its rules. tests/api/test_rules.py has the routes and the report."""

import random
import re

import pytest

from tests.engine.writers import Author, Babbler, write
from tests.support.scripted import write_scripted_model
from tiller.decoding.rules import check_rules
from tiller.decoding.rules.answer import Answer
from tiller.decoding.rules.registry import rules_of
from tiller.llama import Model, ModelOptions
from tiller.settings import SettingError, parse_settings

FIRST = "The boat left the harbour at dawn, and the gulls followed it out to sea."
SECOND = "By noon a wind had risen, so we took in the sail and began to row."
THIRD = "A seal came up beside us and looked for a long while at our nets."
CLOSING = "In the end we came home with nothing, and none of us minded at all."
STORY = f"{FIRST}\n\n{CLOSING}\n\nThe End"
LONGER = f"{FIRST}\n\n{SECOND}\n\n{CLOSING}\n\nThe End"


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """Has a token for each word of the texts above, and for its beginnings."""
    words = re.findall(r" ?\w+", f"{LONGER} {SECOND} {THIRD} ferry We 2")
    pieces = sorted({word[:n] for word in words for n in range(2, len(word) + 1)})
    path = tmp_path_factory.mktemp("model") / "words.gguf"
    write_scripted_model(path, [*pieces, *"abcdefghijklmnopqrstuvwxyz"], context_length=32)
    model = Model(ModelOptions(path))
    yield model.vocabulary
    model.close()


@pytest.fixture
def reply(vocabulary):
    def run(*replies, **settings):
        return write(Author(vocabulary, replies), **settings)

    return run


def broken(run):
    return {each.rule: each.reason for each in run.result.rules if not each.held}


def assert_says(run, text):
    assert (run.text, broken(run), run.result.stop_type) == (text, {}, "eos")


def test_a_reply_that_keeps_its_rules_is_unchanged_and_costs_no_more_steps(vocabulary):
    rules = {"min_words": 30, "max_words": 60, "max_sentences": 9, "min_paragraphs": 2}
    rules |= {"required_strings": ["boat"], "plain_text": True, "no_emoji": True}
    rules |= {"no_dashes": True, "allowed_scripts": ["Latin"], "starts_with": "The boat"}
    plain, ruled = (Author(vocabulary, [LONGER]) for _ in range(2))
    write(plain, speculate=False)
    assert_says(write(ruled, speculate=False, **rules), LONGER)
    assert sum(map(len, ruled.batches)) == sum(map(len, plain.batches))


@pytest.mark.parametrize("rule", [{"min_words": 47}, {"min_sentences": 4}, {"min_paragraphs": 4}])
def test_a_short_reply_loses_its_ending_and_not_only_its_end_token(reply, rule):
    longest = f"{FIRST}\n\n{SECOND}\n\n{THIRD}\n\n{CLOSING}\n\nThe End"
    rule = {"min_words": 60} if "min_words" in rule else rule
    assert_says(reply(STORY, f"{STORY}\n\n{THIRD} {SECOND}", ("Middle", longest), **rule), longest)


def test_a_reply_that_ends_almost_at_once_starts_again(reply):
    assert_says(reply("No.", f"No.\n\n{LONGER}", LONGER, min_words=40), LONGER)


def test_a_few_missing_words_go_before_the_sign_off(reply):
    fuller = f"{FIRST}\n\n{CLOSING} We slept well.\n\nThe End"
    assert_says(reply(STORY, fuller, min_words=34), fuller)


@pytest.mark.parametrize("rule", [{"max_words": 44}, {"max_sentences": 2}, {"max_paragraphs": 2}])
def test_a_long_reply_is_given_a_new_ending(reply, rule):
    endless, closed = "\n\n".join([FIRST, SECOND, THIRD, SECOND]), f"{FIRST}\n\n{CLOSING}"
    if "max_words" in rule:
        closed = f"{FIRST}\n\n{SECOND}\n\nSo it went."
    assert_says(reply(endless, ("Final", closed), **rule), closed)


def test_a_long_reply_ends_where_the_model_nearly_did(reply):
    long = f"{FIRST} {SECOND} {THIRD}"
    assert_says(reply(long, FIRST, max_words=40), FIRST)


def test_a_sentence_that_cannot_fit_is_cut_and_says_so(reply):
    run = reply(*(f"{word} went on and on" for word in "ABCDE"), max_words=2)
    assert (len(run.text.split()), run.result.stop_type) == (2, "limit")
    assert "no way" in broken(run)["max_words"]


def test_a_model_with_no_more_to_say_ends_and_says_why(vocabulary):
    author = Author(vocabulary, [STORY])
    run = write(author, min_words=5000, n_predict=300)
    assert "min_words" in broken(run)
    assert len(author.batches) < 2000


def test_a_list_gets_its_missing_item_before_its_closing_line(reply):
    short, full = "1. Oars\n2. Nets\n\nGood luck!", "1. Oars\n2. Nets\n3. Bait\n\nGood luck!"
    assert_says(reply(short, full, min_list_items=3), full)
    assert_says(reply(full, short, max_list_items=2), short)


def test_a_list_is_begun_before_the_tokens_run_out(reply):
    listed = f"{FIRST}\n\n- Oars\n- Nets"
    assert_says(reply(f"{FIRST}\n\n" * 9, listed, min_list_items=2, n_predict=60), listed)


def test_wordy_items_and_paragraphs_are_shortened_to_make_room_for_the_rest(reply):
    wordy, terse = f"1. Oars. {FIRST}\n2. Nets. {SECOND}", "1. Oars.\n2. Nets.\n3. Bait."
    assert_says(reply(wordy, terse, min_list_items=3, max_words=20), terse)
    parted = "We left.\n\nWe came home."
    assert_says(reply(f"We left. {FIRST}", parted, min_paragraphs=2, max_words=9), parted)


def test_a_required_string_is_said_where_the_model_nearly_says_it(reply):
    ferry = FIRST.replace("boat", "ferry")
    assert_says(reply(FIRST, ferry, required_strings=["ferry"]), ferry)


def test_a_required_string_gets_a_sentence_before_the_ending(reply):
    told = f"{FIRST}\n\nA ferry passed.\n\n{CLOSING}\n\nThe End"
    assert_says(reply(STORY, ('"ferry"', told), required_strings=["ferry"]), told)


@pytest.mark.parametrize(
    ("rule", "wanted", "allowed"),
    [
        ({"no_emoji": True}, "Hi 😊 there", "Hi you © there"),
        ({"no_emoji": True}, "Go 1️⃣", "Go 1."),
        ({"no_dashes": True}, "It was—so", "It was, so"),
        ({"no_dashes": True}, "It was - so", "It was well-known: 5 - 3 and `a - b --c`"),
        ({"no_dashes": True}, "It was--so", "It was:\n- pre- and post-war"),
        ({"allowed_scripts": ["Latin"]}, "A 海 view", "A café, 3 € view"),
        ({"allowed_scripts": ["Japanese"]}, "海のsea", "海のコーヒー。"),
        ({"plain_text": True}, "A **big** one", "A snake_case 2*3 one"),
        ({"plain_text": True}, "So:\n1. One", "So:\nOne"),
        ({"plain_text": True}, "# Title", "Title #1"),
        ({"plain_text": True}, "See [it](x)", "See [it] there"),
    ],
)
def test_forbidden_text_is_written_another_way(reply, rule, wanted, allowed):
    assert reply(wanted, allowed).text == wanted
    assert_says(reply(wanted, allowed, **rule), allowed)


def test_letter_case_keeps_the_word_and_spares_code(reply):
    assert_says(reply("Émile", "émile ran `Go`", letter_case="lower"), "émile ran `Go`")
    assert_says(reply("ß", "SS HTTP://a.b/c", letter_case="upper"), "SS HTTP://a.b/c")


@pytest.mark.parametrize(
    ("written", "ending", "text"),
    [
        ("It sank.", "Any questions?", "It sank. Any questions?"),
        ("It sank. any question", "Any questions?", "It sank. Any questions?"),
        ("It sank. Any questions? Do ask.", "Any questions?", "It sank. Any questions?"),
        ("It sank.", "?", "It sank?"),
        ("It sank.", '"', 'It sank."'),
        ("It sank.\n\nWe swam.", "The End", "It sank.\n\nWe swam.\n\nThe End"),
    ],
)
def test_the_given_ending_is_said_once_and_last(reply, written, ending, text):
    assert_says(reply(written, ends_with=ending), text)


def test_the_given_ending_counts_toward_the_length(reply):
    run = reply("It sank. We swam home.", ends_with="The End.", max_words=5, min_sentences=2)
    assert_says(run, "It sank. The End.")


def test_the_given_start_is_put_in(reply):
    assert_says(reply("Hello.", "Ahoy, mate.", starts_with="Ahoy,"), "Ahoy, mate.")


@pytest.mark.parametrize("empty", ['"', '""', '"\n\n"\n\n"'])
def test_quotation_marks_get_something_between_them(reply, empty):
    run = reply("We left.", empty, '"We left.', starts_with='"', ends_with='"')
    assert_says(run, '"We left."')


def test_the_given_start_returns_when_the_whole_reply_is_drawn_again(reply):
    replies = ["Hello.", f"Ahoy, {FIRST}", ("Short", "So."), ("Short", "Ahoy, We left.")]
    assert_says(reply(*replies, starts_with="Ahoy,", max_words=4), "Ahoy, We left.")


@pytest.mark.parametrize("limit", ["n_predict", "n_ctx"])
def test_the_token_limit_falls_after_a_sentence(reply, limit):
    text = f"{FIRST} {SECOND}"
    limits = {limit: len(reply(text).choices) - 3}
    assert len(FIRST) < len(reply(text, **limits).text) < len(text)
    run = reply(text, finish_sentence=True, **limits)
    assert (run.text, run.result.stop_type, broken(run)) == (FIRST, "limit", {})


def test_a_stop_string_is_an_ending_and_no_part_of_the_answer(reply):
    early, late = f"{FIRST}\n### User", f"{FIRST} {SECOND}\n### User"
    run = reply(early, late, stop=["\n### User"], min_words=20, plain_text=True, max_sentences=2)
    assert (run.text, run.result.stop_type, broken(run)) == (f"{FIRST} {SECOND}", "word", {})


def test_a_ban_holds_across_the_place_that_a_rule_went_back_to(reply):
    run = reply("A big 😊", "A big cat", "A big dog", no_emoji=True, banned_strings=["big cat"])
    assert "cat" not in run.text and "😊" not in run.text


def test_a_ban_can_refuse_an_ending(reply):
    text = "It sank. Why? Nobody knows why it did."
    run = reply(text, "It sank. Why?", max_words=5, banned_regex=[r"\?\z"])
    assert not run.text.endswith("?")


def test_a_continued_reply_is_counted_from_its_start(reply):
    run = reply(f"{FIRST} {SECOND} {THIRD}", reply_start=FIRST[:20], max_sentences=1)
    assert_says(run, FIRST[20:])


def test_a_start_that_breaks_a_rule_is_named_as_the_reason(reply):
    run = reply(f"😊 {FIRST} {SECOND}", reply_start=f"😊 {FIRST[:20]}", max_words=2, no_emoji=True)
    assert run.text == FIRST[20:]
    assert set(broken(run)) == {"max_words", "no_emoji"}
    assert all("given start" in reason for reason in broken(run).values())


CHOICES = {
    "min_words": [5, 30],
    "max_words": [8, 40],
    "min_sentences": [2, 4],
    "max_sentences": [1, 5],
    "min_paragraphs": [2],
    "max_paragraphs": [1, 3],
    "min_list_items": [2],
    "max_list_items": [1, 3],
    "required_strings": [["ferry"], ["zebra", "calm sea"]],
    "starts_with": ["so,", "海"],
    "ends_with": ["the end.", "!"],
    "plain_text": [True],
    "letter_case": ["lower", "upper"],
    "allowed_scripts": [["Latin"]],
    "no_emoji": [True],
    "no_dashes": [True],
    "finish_sentence": [True],
    "banned_strings": [["sea was", "the the"]],
    "stop": [["!\n", " was 3"]],
    "cfg_scale": [1.5],
    "temperature": [0],
    "n_predict": [20],
}


@pytest.mark.parametrize("seed", range(24))
def test_any_mix_of_rules_ends_with_a_true_report(vocabulary, seed):
    chance = random.Random(seed)
    while True:
        names = chance.sample(sorted(CHOICES), chance.randint(2, 7))
        fields = {"temperature": 1, "n_predict": 80, "seed": seed}
        fields |= {name: chance.choice(CHOICES[name]) for name in names}
        try:
            check_rules(settings := parse_settings(fields))
        except SettingError:
            continue
        if rules_of(settings):
            break
    run = write(Babbler(vocabulary, can_rewind=seed % 4 > 0), **fields)
    text, reported = run.text, {each.rule: each for each in run.result.rules}
    afresh = [each for rule in rules_of(settings) for each in rule.results(Answer(text))]
    for each in afresh:
        assert reported[each.rule].detail.startswith(each.detail)
        assert reported[each.rule].held == (
            each.held and "cut off" not in reported[each.rule].detail
        )
        if not each.rule.startswith(("min_", "required", "ends", "starts")):
            assert each.held, (each, text)
    assert all(bool(each.reason) != each.held for each in reported.values())
    assert not re.search(r"\[.*:\]", text)
    assert not any(ban in text.lower() for ban in fields.get("banned_strings", []))
