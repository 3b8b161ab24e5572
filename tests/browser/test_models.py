"""Fetching, choosing, comparing and publishing models, on a real router with tiny models."""

import openai
import pytest
from playwright.sync_api import expect

from tests.support.routing import listed, routed, wait_for_status
from tests.support.tiny_models import write_tiny_model


@pytest.fixture(scope="module")
def tiller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_tiny_model(folder / "first.gguf")
    write_tiny_model(folder / "other.gguf", seed=1, metadata={"general.sampling.top_k": "7"})
    flags = ["--models-dir", folder, "-n", 8, "-c", 1024]
    with routed(
        tmp_path_factory.mktemp("home"), *flags, command="serve", fork_models=True
    ) as server:
        server.folder = folder
        yield server


@pytest.fixture
def page(tiller, visit):
    tiller.client.post("/ui/model", data={"model": "first"}).raise_for_status()
    wait_for_status(tiller, "first", "loaded")
    page = visit(tiller.url).page
    page.set_default_timeout(60_000)
    return page


def shows(page, text):
    expect(page.get_by_text(text).first).to_be_visible(timeout=60_000)


def say(page, text, replies):
    page.get_by_role("textbox", name="Message").fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".reply[aria-busy=false]")).to_have_count(replies, timeout=60_000)


def choose(page, name):
    page.locator("#model-picker").click()
    with page.expect_event("load"):
        page.locator("#dialog button.card", has_text=name).click()
    expect(page.locator("#backend")).to_be_empty(timeout=60_000)


def exported(tiller, page):
    return tiller.client.get(f"{page.url}/export.json").json()["chats"][0]


def writers(chat):
    return [each["details"]["model"] for each in chat["messages"] if each["role"] == "assistant"]


def test_a_person_fetches_a_model_and_switches_to_it_in_mid_chat(tiller, page):
    tiller.hub.repos["owner/second"] = {"m-Q8_0.gguf": (tiller.folder / "other.gguf").read_bytes()}
    tiller.hub.stalled_file = "m-Q8_0.gguf"
    say(page, "hello", 1)
    address = page.url

    page.get_by_role("link", name="Models", exact=True).click()
    page.get_by_label("name on Hugging Face").fill("https://huggingface.co/owner/second/tree/main")
    page.get_by_role("button", name="Fetch").click()
    shows(page, "m-Q8_0.gguf")
    page.get_by_role("button", name="Pause").click()
    shows(page, "What has arrived is kept")
    tiller.hub.resume.set()
    page.get_by_role("button", name="Resume").click()
    shows(page, "owner/second:Q8_0")

    page.goto(address)
    page.get_by_role("textbox", name="Message").fill("half a thought")
    choose(page, "owner/second")
    expect(page.get_by_role("textbox", name="Message")).to_have_value("half a thought")
    expect(page.locator("input[name=top_k]")).to_have_value("7")
    say(page, "world", 2)
    chat = exported(tiller, page)
    assert writers(chat) == ["first", "owner/second:Q8_0"] and chat["model"] == "owner/second:Q8_0"

    for name in ("built", "too"):
        body = {"model": name, "base": "owner/second", "system_prompt": "Arr"}
        tiller.client.post("/models/publish", json=body).raise_for_status()
    page.goto(f"{tiller.url}/ui/models")
    asked = []
    page.on("dialog", lambda question: (asked.append(question.message), question.accept()))
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.locator("#models").get_by_text("owner/second")).to_have_count(0)
    assert "will stop answering: built, too." in asked[0]
    shows(page, "built is built on owner/second:Q8_0, which is not here")
    for name in ("built", "too"):
        tiller.client.delete(f"/models?model={name}").raise_for_status()
    page.goto(address)
    shows(page, "owner/second:Q8_0 is not here, so first answers")
    say(page, "again", 3)
    assert writers(exported(tiller, page))[-1] == "first"


def test_two_models_side_by_side_and_the_kept_one_goes_on(tiller, page):
    say(page, "hello", 1)
    page.get_by_role("button", name="More actions").last.click()
    page.get_by_role("button", name="Try a model").click()
    page.locator("#dialog button.card", has_text="other").click()
    expect(page.locator(".rival .reply[aria-busy=false]")).to_have_count(2, timeout=60_000)
    with page.expect_navigation():
        page.get_by_role("group", name="other").get_by_role("button", name="Keep").click()

    expect(page.locator("#model-picker")).to_have_text("other")
    chat = exported(tiller, page)
    *_, ours, theirs = chat["messages"]
    assert writers(chat) == ["first", "first", "other"] and ours["content"] != theirs["content"]
    assert ours["details"]["seed"] == theirs["details"]["seed"]


def test_a_published_preset_steers_a_client_that_sends_only_its_name(tiller, page):
    steering = {"cfg_negative_prompt": "hello", "cfg_scale": 4, "temperature": 0}
    steering["starts_with"] = "Yo ho"
    for name in ("Salty", "Secret"):
        form = steering | {"name": name, "system_prompt": f"{name} pirate"}
        tiller.client.post("/ui/presets", data=form).raise_for_status()
    page.goto(f"{tiller.url}/ui/models")
    page.get_by_label("Under the name").fill("salty")
    page.get_by_role("button", name="Publish").click()
    shows(page, "Steers first")

    hello = [{"role": "user", "content": "hello"}]
    told = [{"role": "system", "content": "Salty pirate"}, *hello]
    with openai.OpenAI(base_url=f"{tiller.url}/v1", api_key="none") as client:
        by_name, by_hand, unguided = (
            client.chat.completions.create(model=model, messages=messages, extra_body=more)
            .choices[0]
            .message.content
            for model, messages, more in [
                ("salty", hello, {}),
                ("first", told, steering),
                ("first", told, {"temperature": 0}),
            ]
        )
    assert by_name == by_hand != unguided and by_name.strip().startswith("Yo ho")
    assert "Secret" not in tiller.client.get("/models").text

    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Withdraw").click()
    expect(page.locator("#published li")).to_have_count(0)
    assert "salty" not in listed(tiller)


def test_a_person_searches_the_hub_and_fetches_the_size_that_fits(tiller, page):
    data = (tiller.folder / "other.gguf").read_bytes()
    tiller.hub.repos["owner/found-GGUF"] = {"m-Q4_K_M.gguf": data, "m-BF16.gguf": data}
    tiller.hub.sizes["m-BF16.gguf"] = 10**13
    page.get_by_role("link", name="Models", exact=True).click()
    page.set_viewport_size({"width": 1200, "height": 400})
    page.get_by_role("button", name="SmolLM2 360M").click()
    shows(page, "Hugging Face has no repository HuggingFaceTB/SmolLM2-360M-Instruct")

    for query, result in [("<b>none", "a name like “<b>none”"), ("found", "owner/found-GGUF")]:
        page.get_by_label("Search Hugging Face").fill(query)
        page.keyboard.press("Enter")
        shows(page, result)
    page.get_by_role("button", name="Sizes").click()
    rows = page.locator("#dialog li")
    expect(rows.filter(has_text="too large")).to_contain_text("BF16")
    rows.filter(has_text="recommended").get_by_role("button", name="Fetch").click()

    expect(page.locator("#dialog")).to_be_hidden()
    expect(page.locator("#models li").first).to_be_in_viewport()
    wait_for_status(tiller, "owner/found-GGUF:Q4_K_M", "unloaded")
    expect(page.locator("#models")).to_contain_text("owner/found-GGUF:Q4_K_M")
