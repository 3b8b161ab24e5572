"""The steering panel, and what reaches the backend because of it."""

import pytest
from playwright.sync_api import expect

from tests.support.servers import wait_until


@pytest.fixture
def props(tiny_server):
    return tiny_server.client.get("/props").json()


def test_controls_come_from_the_backend_and_reset_to_it(server, backend, visit, props):
    backend.defaults = {
        "temperature": 0.35,
        "dry_sequence_breakers": ["User:", "\n\n"],
        "penalize_nl": False,
    }
    chat = visit(server.url)
    named = "fields => fields.map(field => field.name)"
    names = chat.page.locator("#steering [name]").evaluate_all(named)
    assert {control["name"] for control in props["controls"]} <= set(names)

    def expect_defaults():
        expect(chat.field("Temperature")).to_have_value("0.35")
        expect(chat.field("DRY breakers")).to_have_value("User:\n\\n\\n")
        expect(chat.field("Penalise newlines")).not_to_be_checked()
        expect(chat.field("Steer away from")).to_have_value("")
        expect(chat.field("Strength")).to_have_value("1")
        expect(chat.field("Prompt template")).to_have_value("model")

    expect_defaults()
    for group in ("Sampling", "Repetition"):
        chat.unfold(group)
    chat.field("Temperature").fill("1.5")
    chat.field("Penalise newlines").check()
    chat.field("Steer away from").fill("Be dull.")
    chat.field("Prompt template").select_option(label="Vicuna")
    chat.ask("Hello")
    request = backend.completions[-1].body
    assert (request["temperature"], request["penalize_nl"]) == (1.5, True)
    assert request["template"] == "vicuna"
    chat.button("Reset").click()
    expect_defaults()


def test_a_negative_prompt_brings_what_the_backend_suggests(server, backend, visit):
    wanted = {"cfg_scale": 4.5, "cfg_plausibility": 0.2, "dry_multiplier": 0.7}
    backend.props = {"cfg_suggested": wanted}
    chat = visit(server.url)
    chat.field("Steer away from").press_sequentially("Dull")
    expect(chat.page.locator("#guidance-note")).to_contain_text(f"Raised to {wanted['cfg_scale']}")
    chat.ask("Hello")
    assert wanted.items() <= backend.completions[-1].body.items()

    chat.field("Strength").fill("1")
    expect(chat.page.locator("#guidance-note")).to_contain_text("negative prompt does nothing")


def test_every_suggested_field_has_a_control(props):
    assert props["cfg_suggested"].keys() <= {control["name"] for control in props["controls"]}


def test_a_high_strength_brings_a_cut_off_that_can_be_taken_away(chat, backend):
    def sent():
        chat.ask("Hello")
        body = backend.completions[-1].body
        return body["cfg_scale"], body.get("cfg_plausibility", 0)

    chat.field("Steer away from").fill("Dull")
    assert sent() == (1.5, 0)
    chat.field("Strength").fill("3")
    assert sent() == (3, 0.1)
    chat.unfold("More steering")
    chat.field("Plausibility cut-off").fill("0")
    chat.field("Strength").fill("4")
    assert sent() == (4, 0)


def test_what_the_person_has_chosen_is_left_alone(chat):
    chat.unfold("More steering")
    chat.field("Plausibility cut-off").fill("0.3")
    chat.field("Strength").fill("2.5")
    chat.field("Steer away from").fill("Dull")
    expect(chat.field("Strength")).to_have_value("2.5")
    expect(chat.field("Plausibility cut-off")).to_have_value("0.3")


def test_both_prompts_are_shown_as_sent_and_follow_the_template(chat, backend):
    chat.field("Steer toward").fill("Be a pirate.")
    chat.field("Steer away from").fill("Love red.")
    chat.ask("One")
    chat.field("Prompt template").select_option(label="Alpaca")
    chat.ask("Two")
    chat.button("What the model sees").click()
    expect(chat.dialog.locator("pre")).to_have_count(2)
    thread = (
        "\n\n### Instruction:\nOne\n\n### Response:\nAhoy there."
        "\n\n### Instruction:\nTwo\n\n### Response:\n"
    )
    shown = chat.dialog.locator("pre").all_text_contents()
    assert shown == ["Be a pirate." + thread, "Love red." + thread]
    request = backend.completions[-1].body
    for text, branch in zip(shown, ("prompt", "cfg_negative_prompt"), strict=True):
        assert backend.text_of(request[branch]).removeprefix("<s>").lstrip() == text


def test_weighted_prompts_are_rows_with_sliders(chat, backend):
    chat.unfold("More settings")
    add, rows = chat.button("Add a weighted prompt"), chat.page.locator(".row")
    for count, text in enumerate(["Be rude.", "Mistake", "Be merry.", ""], 1):
        add.click()
        expect(rows).to_have_count(count)
        expect(rows.last.locator("textarea")).to_be_focused()
        rows.last.locator("textarea").fill(text)
    expect(add).to_be_hidden()
    rows.nth(2).locator("[type=range]").fill("-1.5")
    expect(rows.nth(2).get_by_label("Weight")).to_have_value("-1.5")
    rows.nth(2).get_by_label("Mode").select_option("append")
    chat.button("Remove", rows.nth(1)).click()
    expect(rows).to_have_count(3)
    chat.field("Steer toward").fill("Be kind.")
    chat.ask("Hello")

    rude, merry = backend.completions[-1].body["cfg_prompts"]
    assert (rude["weight"], merry["weight"]) == (1, -1.5)
    assert "system\nBe rude.<" in backend.text_of(rude["prompt"])
    assert "Be kind." in backend.text_of(merry["prompt"])
    assert "Be merry." in backend.text_of(merry["prompt"])
    expect(chat.page.get_by_role("meter")).to_contain_text(["Main", "Prompt 1", "Prompt 2"])
    chat.reload()
    expect(rows.nth(1).get_by_label("Weight")).to_have_value("-1.5")


def test_each_chat_keeps_its_steering(chat):
    chat.ask("First")
    with chat.saving():
        chat.field("Steer away from").fill("Be dull.")
    chat.choose("New chat")
    expect(chat.field("Steer away from")).to_have_value("")
    chat.choose("First")
    expect(chat.field("Steer away from")).to_have_value("Be dull.")


def test_steering_typed_just_before_leaving_is_kept(chat, client):
    chat.ask("First")
    chat.field("Steer toward").fill("Be quick.")
    chat.choose("Notebook")
    wait_until(lambda: client.chats()[0]["steering"]["system_prompt"] == "Be quick.", "it is saved")


def test_a_bad_value_is_named_and_the_message_kept(chat, backend):
    chat.unfold("Constraints")
    chat.field("Logit bias").fill("[[1,")
    chat.message.fill("Hello")
    with chat.page.expect_response("**/ui/chats"):
        chat.button("Send").click()
    expect(chat.notice).to_contain_text("Logit bias: The JSON is not valid")
    expect(chat.message).to_have_value("Hello")
    assert not backend.completions
