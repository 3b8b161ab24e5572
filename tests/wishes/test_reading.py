"""Which questions a message raises, and which wishes a model's answers make."""

import json
import re
import tomllib
from importlib.resources import files

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tiller.guards.bans import find_ban
from tiller.protocol.wishes import MAX_WISHES
from tiller.wishes import Reading
from tiller.wishes.topics import questions_about

TWO_SENTENCES = {"min_sentences": 2, "max_sentences": 2}


def allows(schema, answer):
    return answer in schema["enum"] if "enum" in schema else re.match(schema["pattern"], answer)


def offered(message, answer):
    return any(allows(settings.json_schema, answer) for _, settings in Reading(message).requests)


def read(message, *answers):
    """The settings, from a model that gives each question the first answer that it allows."""
    reading = Reading(message)
    given = [
        next(each for each in [*answers, "unrelated"] if allows(settings.json_schema, each))
        for _, settings in reading.requests
    ]
    return [wish.settings for wish in reading.wishes([json.dumps(each) for each in given])]


@pytest.mark.parametrize(
    ("message", "answer", "settings"),
    [
        ("Under 100 words.", "under 100 words", {"max_words": 99}),
        ("Over 1,000 words", "more than 1000 words", {"min_words": 1001}),
        ("A 400-word essay", "about 400 words", {"min_words": 340, "max_words": 460}),
        ("two hundred fifty or more words", "at least 250 words", {"min_words": 250}),
        ("Word limit: 50", "at most 50 words", {"max_words": 50}),
        ("In 3-5 sentences", "3 to 5 sentences", {"min_sentences": 3, "max_sentences": 5}),
        ("Two short paragraphs, tops", "at most 2 paragraphs", {"max_paragraphs": 2}),
        ("In two very short sentences", "exactly 2 sentences", TWO_SENTENCES),
        ("Two sentences each ending in a pun", "exactly 2 sentences", TWO_SENTENCES),
        ("As four bullets", "exactly 4 bullets", {"min_list_items": 4, "max_list_items": 4}),
        ("Mention the ferry", "include: ferry, gulls", {"required_strings": ["ferry"]}),
        ("End on 'Well. Bye!' Thanks.", "end with: Well. Bye!", {"ends_with": "Well. Bye!"}),
        ("Start with this:\nDear Ana,", "start with: Dear Ana,", {"starts_with": "Dear Ana,"}),
        ("no emojis please", "no emoji", {"no_emoji": True}),
    ],
)
def test_an_answer_becomes_settings(message, answer, settings):
    assert read(f"Tell me of the sea. {message}", answer) == [settings]


def test_one_sentence_can_hold_several_wishes_and_each_counts_once():
    message = "No emoji, under 9 words, mention Rex but never say dog. No emoji!"
    assert read(message, "no emoji", "under 9 words", "include: Rex; avoid: dog") == [
        {"max_words": 8},
        {"required_strings": ["Rex"]},
        {"banned_regex": [r"\bdog\b"]},
        {"no_emoji": True},
    ]


@pytest.mark.parametrize(
    "message",
    [
        *("", "Keep it short.", "Give 3 examples.", "Fix:\n```\n# 80 words, no commas\n```"),
        *("Give each line one sentence.", "Use markdown and commas.", "List their capitals."),
        "Two sentences each, please.",
        *("Copy it word for word, then go on.", "In your own words, describe rain."),
        "Which is better in terms of long-term cost?",
        "I have no time to read all of what you might write, so give me bullets.",
        "Let's start with this: why?",
    ],
)
def test_the_model_is_not_asked_about_a_message_that_names_no_subject(message):
    assert Reading(message).requests == []


@pytest.mark.parametrize(
    "answer", ["under 10 words", "under 100 sentences", "at least 100 words", "no commas"]
)
def test_the_schema_offers_nothing_that_the_sentence_does_not_bear_out(answer):
    assert not offered("Under 100 words.", answer)


def test_a_number_of_special_words_is_no_length():
    assert offered("The number of words must be under 5.", "under 5 words")
    assert not offered("The number of words in bold must be under 5.", "under 5 words")


def test_a_limit_is_turned_round_only_by_a_negation():
    assert not offered("More than 80 words.", "at most 80 words")
    assert offered("Don't write more than 80 words.", "at most 80 words")


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ("At most 8 words in bold", "at most 8 words in bold"),
        ("Under 1 word", "under 1 words"),
        ("Mention the ferry", "include: boat"),
        ("Mention the ferry", "include: err"),
        ("Mention a person for each point", "include: person"),
        ("Say it word for word without change", "include: for, without, change"),
        ("Do not say a thing before the recipe", "avoid: recipe"),
        ("Mention Rex and the word dog", "include: cat; avoid: dog"),
        ("Which word does not belong?", "avoid: does not belong"),
        ('Say "oh yes" or "oh no"', "avoid: oh"),
        ("Say very only once", "limit: very"),
        (f"End with '{'a' * 300}'", f"end with: {'a' * 300}"),
    ],
)
def test_an_answer_that_no_rule_fits_is_no_wish(message, answer):
    assert offered(message, answer)
    assert read(message, answer) == []


def test_an_answer_that_is_cut_off_is_no_wish():
    assert Reading("Mention the ferry").wishes(['"include: ferry, ferry, fe']) == []


def test_a_given_ending_takes_the_letter_case_that_is_asked_for():
    wishes = read("End on 'Bye now', in caps.", "end with: Bye now", "all capitals")
    assert wishes == [{"ends_with": "BYE NOW"}, {"letter_case": "upper"}]


@pytest.mark.parametrize(
    ("word", "banned", "allowed"),
    [
        ("cat", "A Cat.", "concatenate "),
        ("c++", "in C++ ", "in C "),
        ("小猫", "我的小猫很", "小狗"),
    ],
)
def test_an_avoided_word_is_banned_as_a_whole_word(word, banned, allowed):
    [settings] = read(f"Never say {word}", f"avoid: {word}")
    assert find_ban(banned, patterns=settings["banned_regex"])
    assert not find_ban(allowed, patterns=settings["banned_regex"])


def test_each_example_is_a_question_that_is_asked_with_an_answer_that_it_allows():
    topics = tomllib.loads(files("tiller.wishes").joinpath("prompts.toml").read_text("utf-8"))
    del topics["instructions"]
    for name, topic in topics.items():
        for sentence, subject, answer in topic["examples"]:
            asked = [
                q for q in questions_about(sentence) if (q.topic, q.subject) == (name, subject)
            ]
            assert any(allows(question.schema, answer) for question in asked), sentence


def test_of_a_long_message_the_start_and_the_end_are_read_in_few_questions():
    message = "No emoji. " + "Hm. " * 9000 + "No commas. " + "Hm. " * 9000 + "No dashes."
    assert read(message, "no emoji", "no commas", "no dashes") == [
        {"no_emoji": True},
        {"no_dashes": True},
    ]
    assert len(Reading("No emoji. " * 100).requests) == MAX_WISHES


PIECES = [
    "end with",
    "say",
    "words",
    "bullet",
    "0",
    "99999",
    "1,000",
    "٣",
    "ſix",
    "ſentence",
    "hundred",
    "İ",
    "'",
    '"',
    ":",
    ".",
    "-",
    "\\",
    "\n",
    " ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join))
@example("ſix words, 3 ſentences")
def test_any_message_can_be_read(message):
    assert read(message) == []
