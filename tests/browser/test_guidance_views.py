"""Tint, Inspect, Compare, Sweep, and the line under a reply."""

import pytest
from playwright.sync_api import expect

from tests.web.scripted import FIRST_BYTE_ID, token

GUIDED = [
    token("Arr", 0.05, 0.6, changed=True),
    token(" me", 0.2, 0.5, changed=True),
    token(" hearty", 0.4, 0.6),
    token(" lad", 0.6, 0.3),
    token("!", 0.9, 0.9),
]


@pytest.fixture
def steered(chat, backend):
    """A chat with one guided reply."""
    backend.hold()
    chat.field("Steer away from").fill("Be dull.")
    chat.field("Strength").fill("3")
    chat.send("Hello")
    backend.next().say(*GUIDED).finish()
    chat.finished()
    return chat


def styles(locator, name):
    return locator.evaluate_all(f"all => all.map(each => getComputedStyle(each).{name})")


def test_the_line_counts_what_guidance_changed(steered, backend):
    expect(steered.last).to_contain_text("Steering changed 2 of 5 tokens")
    expect(steered.last).not_to_contain_text("hardly differ")
    steered.send("Again")
    backend.next().say(*GUIDED[2:], " and so on").finish(divergence=0.001)
    expect(steered.last).to_contain_text("Steering changed 0 of the 3 tokens it steered 6 tokens")
    expect(steered.last).to_contain_text("The prompts hardly differ")


def test_tint_shades_each_token_with_and_without_colour(steered):
    steered.tint()
    steered.reload()
    expect(steered.tokens).to_have_class(["strong", "medium", "slight", "lowered", ""])
    expect(steered.last.locator(".legend")).to_contain_text("Steering made it likelier")
    for theme in ("Light", "Dark"):
        steered.field("Theme").select_option(label=theme)
        assert len(set(styles(steered.tokens, "backgroundColor"))) == 5
    underlines = zip(
        *(styles(steered.tokens, f"textDecoration{part}") for part in ("Style", "Thickness")),
        strict=True,
    )
    assert len(set(underlines)) == 5
    steered.field("Show influence").uncheck()
    expect(steered.answers).to_have_text("Arr me hearty lad!")


def test_an_unguided_reply_is_tinted_by_probability_as_it_streams(chat, backend):
    backend.hold()
    chat.send("Hello")
    completion = backend.next().say(token("Rare", 0.01))
    chat.tint()
    completion.say(token(" odd", 0.1), token(" sure", 0.99), " word" * 40)
    expect(chat.tokens).to_have_count(43)
    assert styles(chat.tokens, "textDecorationThickness")[:3] == ["3px", "1px", "auto"]
    expect(chat.last.locator(".legend")).to_contain_text("Its probability was under")


def test_choosing_an_alternative_goes_on_from_there_as_a_new_version(steered, backend):
    first = backend.completions[0].body
    steered.tint()
    steered.tokens.nth(1).click()
    before = steered.page.get_by_role("group", name="Before guidance")
    after = steered.page.get_by_role("group", name="After guidance")
    expect(before.get_by_role("button")).to_have_text(["Z 8.0%", "␣me 20%"])
    expect(after.get_by_role("button")).to_have_text(["␣me 50%", "Z 2.0%"])
    expect(after.locator("rect").first).to_have_attribute("width", "50.0%")

    before.get_by_role("button").first.click()
    completion = backend.next()
    taken = [GUIDED[0]["id"], FIRST_BYTE_ID + ord("Z")]
    for branch in ("prompt", "cfg_negative_prompt"):
        assert completion.body[branch] == first[branch] + taken
    completion.say("ounds").finish()
    expect(steered.tokens).to_have_text(["Arr", "Z", "ounds"])
    expect(before).to_be_hidden()
    steered.version("2/2")
    steered.press("Previous version")
    expect(steered.tokens).to_have_count(5)


def test_tokens_are_inspected_by_keyboard(steered, backend):
    steered.tint()
    inspector, keys = steered.page.get_by_role("group", name="Alternatives"), steered.page.keyboard
    steered.tokens.first.focus()
    expect(inspector).to_contain_text("went from 5.0% to 60%")
    keys.press("ArrowRight")
    expect(inspector).to_contain_text("went from 20% to 50%")
    keys.press("Enter")
    expect(inspector.get_by_role("button").first).to_be_focused()
    keys.press("Escape")
    expect(inspector).to_be_hidden()
    expect(steered.tokens.nth(1)).to_be_focused()


def test_compare_streams_both_at_once_with_one_seed(steered, backend):
    steered.press("Compare")
    plain, guided = sorted((backend.next(), backend.next()), key=lambda c: c.body["cfg_scale"])
    assert (plain.body["cfg_scale"], guided.body["cfg_scale"]) == (1, 3)
    assert plain.body["seed"] == guided.body["seed"] >= 0
    assert plain.body["prompt"] == guided.body["prompt"]
    plain.say("Good day")
    guided.say("Yo ho")
    expect(steered.rivals).to_contain_text(["Without steering", "With steering"])
    expect(steered.answers).to_have_text(["Good day", "Yo ho"])
    left, right = (rival.bounding_box() for rival in steered.rivals.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    plain.finish()
    steered.reload()
    steered.button("Keep", steered.rivals.first).click()
    guided.wait_until_closed()
    expect(steered.answers).to_have_text(["Good day"])
    steered.version("2/3")
    expect(steered.field("Strength")).to_have_value("1")


def test_keeping_one_of_a_sweep_sets_the_scale(steered, backend):
    steered.press("Try strengths")
    completions = [backend.next() for _ in range(4)]
    assert len({each.body["seed"] for each in completions}) == 1
    for each in completions:
        each.say(f"At {each.body['cfg_scale']:g}").finish()
    expect(steered.answers).to_have_text(["At 1", "At 2", "At 3", "At 5"])
    steered.button("Keep", steered.page.get_by_role("group", name="Strength 2")).click()
    expect(steered.field("Strength")).to_have_value("2")
    steered.reload()
    expect(steered.answers).to_have_text(["At 2"])
    expect(steered.field("Strength")).to_have_value("2")


def test_compare_needs_something_to_steer_by_and_then_switches_guidance_on(chat, backend):
    chat.ask("Hello")
    chat.press("Compare")
    expect(chat.notice).to_contain_text("nothing to steer by")
    chat.field("Steer toward").fill("Be a pirate.")
    chat.press("Compare")
    chat.button("Keep", chat.rivals.nth(1)).click()
    expect(chat.field("Strength")).to_have_value("1.5")


def test_a_short_rival_stays_in_view_beside_a_long_one(steered, backend):
    steered.press("Compare")
    backend.next().say("Arr.").finish()
    backend.next().say("Line.\n\n" * 80 + "Last.").finish()
    expect(steered.rivals.get_by_text("Last.", exact=True)).to_be_in_viewport()
    expect(steered.rivals.get_by_text("Arr.", exact=True)).to_be_in_viewport()


def test_each_rival_has_the_legend_of_its_own_tint(steered, backend):
    steered.tint()
    backend.reply = "Ahoy"
    steered.press("Compare")
    legends = steered.rivals.locator(".legend:visible")
    expect(legends).to_contain_text(["Its probability was under", "Steering made it likelier"])
