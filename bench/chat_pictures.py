"""The README's pictures, from real replies: python -m bench.chat_pictures [-m MODEL.gguf]"""

import argparse
import io
import json
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import ChatPage, launch
from tests.support.pdfs import pdf_of
from tests.support.servers import Server

IMAGES = Path(__file__).parent.parent / "docs" / "images"
WINDOW = {"viewport": {"width": 1280, "height": 680}, "device_scale_factor": 1.5}
PATIENCE = 600_000
TIDES = {
    "name": "get_tides",
    "description": "The tide table of a port.",
    "parameters": {
        "type": "object",
        "properties": {"port": {"type": "string"}},
        "required": ["port"],
    },
}


def photograph(chat: ChatPage, name: str, theme: str) -> None:
    chat.page.emulate_media(color_scheme=theme)
    chat.page.mouse.move(0, 400)
    chat.page.locator("#panel-body").evaluate("panel => panel.scrollTop = 0")
    picture = Image.open(io.BytesIO(chat.page.screenshot())).convert("RGB")
    # A palette makes the file a third of the size, and the page has few colours.
    small = picture.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
    small.save(IMAGES / f"{name}.png", optimize=True)


def compare(chat: ChatPage) -> None:
    chat.button("See what steering does").click()
    expect(chat.rivals).to_have_count(2)
    chat.finished(PATIENCE)
    chat.page.locator("#scroller").evaluate("scroller => scroller.scrollTop = 0")


def question_about_a_pdf(chat: ChatPage) -> None:
    pages = [f"Berth {n} is swept each morning, and its ropes are coiled. " * 12 for n in range(30)]
    pages[16] = "The harbour lamp burns rapeseed oil, and is lit half an hour before sunset."
    file = {"name": "harbour-rules.pdf", "mimeType": "application/pdf", "buffer": pdf_of(*pages)}
    chat.field("Attach").set_input_files(file)
    chat.page.get_by_role("switch", name="Stick to the file").check()
    chat.ask("When do they light the lamp?", timeout=PATIENCE)
    chat.last.locator(".consulted summary").click()


def example(chat: ChatPage) -> None:
    chat.ask(timeout=PATIENCE)


def tinted_example(chat: ChatPage) -> None:
    example(chat)
    chat.tint()


def inspect(chat: ChatPage) -> None:
    chat.ask("Why is the sea salty?", timeout=PATIENCE)
    chat.tint()
    chat.log.locator("[data-token].strong, [data-token].medium").last.click()
    expect(chat.page.locator("#inspector")).to_be_visible()


def round_trip(chat: ChatPage) -> None:
    chat.unfold("Tools")
    chat.field("Tools that the model may call").fill(json.dumps(TIDES))
    chat.ask("When is high water in Bergen?", timeout=PATIENCE)
    expect(chat.last).to_contain_text("Thoughts")
    chat.field("What get_tides gives").fill("High water at 11:42, 1.4 m")
    chat.button("Send result").click()
    expect(chat.turns).to_have_count(4)
    chat.finished(PATIENCE)
    expect(chat.last).to_contain_text("Steering changed")


# Each picture's preset, theme and steps. Show influence stays on once it is switched on.
PICTURES = {
    "compare": ("", "light", compare),
    "chat-light": ("Pirate", "light", example),
    "files": ("", "light", question_about_a_pdf),
    "tint": ("Pirate", "dark", inspect),
    "chat-dark": ("Plain words", "dark", tinted_example),
}
# These screenshots need a model with reasoning and tool calls, such as SmolLM3.
ON_REQUEST = {"tools": ("Pirate", "light", round_trip)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", help="a GGUF file, in place of the default model")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=-1)
    parser.add_argument("--only", nargs="+", choices=PICTURES | ON_REQUEST, default=PICTURES)
    options = parser.parse_args()
    model = ["-m", options.model] if options.model else []
    IMAGES.mkdir(exist_ok=True)
    with (
        Server(
            "serve", *model, "-c", 4096, "--seed", options.seed, "--threads", options.threads
        ) as server,
        sync_playwright() as playwright,
        launch(playwright) as browser,
    ):
        page = browser.new_page(**WINDOW)
        page.goto(server.url)
        chat = ChatPage(page)
        for name in options.only:
            preset, theme, steps = (PICTURES | ON_REQUEST)[name]
            chat.choose("New chat")
            if preset:
                chat.try_preset(preset)
            steps(chat)
            photograph(chat, name, theme)


if __name__ == "__main__":
    main()
