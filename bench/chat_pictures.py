"""The README's pictures, from real replies: python -m bench.chat_pictures [-m MODEL.gguf]"""

import argparse
import io
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import ChatPage, launch
from tests.support.servers import Server

IMAGES = Path(__file__).parent.parent / "docs" / "images"
WINDOW = {"viewport": {"width": 1280, "height": 720}, "device_scale_factor": 1.5}
PATIENCE = 600_000


def photograph(chat: ChatPage, name: str, theme: str) -> None:
    chat.page.emulate_media(color_scheme=theme)
    chat.page.mouse.move(0, 400)
    picture = Image.open(io.BytesIO(chat.page.screenshot())).convert("RGB")
    # A palette makes the file a third of the size, and the page has few colours.
    small = picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE)
    small.save(IMAGES / f"{name}.png", optimize=True)


def take_all(chat: ChatPage) -> None:
    chat.try_preset("Plain words")
    chat.ask(timeout=PATIENCE)
    photograph(chat, "chat-dark", "dark")

    chat.choose("New chat")
    chat.try_preset("Pirate")
    chat.ask(timeout=PATIENCE)
    chat.ask("And if it's cloudy?", timeout=PATIENCE)
    photograph(chat, "chat-light", "light")

    chat.choose("New chat")
    chat.try_preset("Pirate")
    chat.ask("What is the capital of Australia?", timeout=PATIENCE)
    chat.tint()
    chat.tokens.first.click()
    expect(chat.page.locator("#inspector")).to_be_visible()
    photograph(chat, "tint", "dark")

    chat.field("Tint").uncheck()
    expect(chat.tokens).to_have_count(0)
    chat.press("Compare")
    expect(chat.rivals).to_have_count(2)
    chat.finished(PATIENCE)
    photograph(chat, "compare", "light")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", help="a GGUF file, in place of the default model")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    model = ["-m", options.model] if options.model else []
    IMAGES.mkdir(exist_ok=True)
    with (
        Server("serve", *model, "--seed", options.seed, "--threads", -1) as server,
        sync_playwright() as playwright,
        launch(playwright) as browser,
    ):
        page = browser.new_page(**WINDOW)
        page.goto(server.url)
        take_all(ChatPage(page))


if __name__ == "__main__":
    main()
