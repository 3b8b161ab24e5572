"""Versions of messages. Nothing is overwritten."""

from playwright.sync_api import expect


def edit(chat, turn, text, button):
    chat.press("Edit", turn)
    chat.field("New version").fill(text)
    chat.button(button).click()
    expect(chat.field("New version")).to_be_hidden()


def test_each_version_keeps_its_own_continuation(chat, backend):
    chat.ask("One")
    chat.ask("Two")
    backend.reply = "Another."
    chat.press("Regenerate", 1)
    expect(chat.answers).to_have_text(["Another."])
    chat.version("2/2")
    chat.press("Previous version", 1)
    expect(chat.questions).to_have_text(["One", "Two"])
    chat.version("1/2", 1)
    expect(chat.button("Previous version")).to_be_focused()
    chat.press("Next version", 1)
    expect(chat.answers).to_have_text(["Another."])


def test_an_edited_question_gets_its_own_reply(chat, backend):
    chat.ask("Frist")
    backend.reply = "Second reply."
    edit(chat, 0, "First", "Save and reply")
    expect(chat.answers).to_have_text(["Second reply."])
    assert backend.conversations[-1]["messages"] == [{"role": "user", "content": "First"}]
    chat.press("Previous version", 0)
    expect(chat.questions).to_have_text(["Frist"])
    expect(chat.answers).to_have_text(["Ahoy there."])


def test_a_reply_is_edited_with_or_without_going_on(chat, backend):
    chat.ask("Hello")
    edit(chat, 1, "Good evening.", "Save")
    expect(chat.answers).to_have_text(["Good evening."])
    assert len(backend.completions) == 1
    backend.reply = " to you."
    edit(chat, 1, "Good night", "Save and continue")
    expect(chat.answers).to_have_text(["Good night to you."])
    assert backend.text_of(backend.completions[-1].body["prompt"]).endswith("assistant\nGood night")
    chat.version("3/3")


def test_a_reply_cut_by_the_limit_continues_in_place(chat, backend):
    backend.hold()
    chat.send("Count")
    first = backend.next()
    first.say("1 2").finish("limit")
    expect(chat.last).to_contain_text("Reached the length limit.")
    chat.press("Continue")
    second = backend.next()
    assert len(second.body["prompt"]) == len(first.body["prompt"]) + 2
    second.say(" 3").finish()
    expect(chat.last.locator(".figures")).to_contain_text("3 tokens 21.5")
    expect(chat.answers).to_have_text(["1 2 3"])
    expect(chat.last.locator(".versions")).to_be_hidden()


def test_a_reply_starts_with_given_words(chat, backend):
    backend.reply = " I will."
    chat.button("Start the reply with…").click()
    chat.field("The reply’s first words").fill("Of course")
    chat.ask("Will you?")
    expect(chat.answers).to_have_text(["Of course I will."])
    assert backend.text_of(backend.completions[-1].body["prompt"]).endswith("assistant\nOf course")
    expect(chat.field("The reply’s first words")).to_be_hidden()


def test_a_reply_records_how_it_was_made(chat, backend):
    chat.field("Prompt template").select_option(label="Gemma")
    chat.unfold("Sampling")
    chat.field("Temperature").fill("0.25")
    chat.ask("Hello")
    chat.button("Reset").click()
    expect(chat.field("Temperature")).to_have_value("0.8")
    chat.press("Details")
    seed = backend.completions[-1].body["seed"]
    for fact in ("Modeltiny.gguf", "TemplateGemma", f"Seed{seed}", "Temperature0.25"):
        expect(chat.dialog).to_contain_text(fact)
