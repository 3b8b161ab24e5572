"""What a tool gave, as it is stored: text that fits the context, and files for the rest."""

from asyncio import to_thread
from dataclasses import dataclass

from tiller.conversation.files.context import CountTokens, estimate_tokens
from tiller.formats.attachments import MAX_FILE_CHARACTERS
from tiller.formats.pictures import media_type, shrink_for_storage, without_damaged_metadata
from tiller.guards.pictures import PictureError
from tiller.records.parts import File
from tiller.store.attachments import Attachments
from tiller.tools.definitions import ToolOutput

MAX_RESULT_TOKENS = 4096
MAX_RESULT_PICTURES = 4
# Enough for the reason of a failure, however full the context is.
_LEAST_TOKENS = 100


@dataclass(frozen=True)
class StoredOutput:
    text: str
    files: list[File]
    shortened: bool


async def store_output(
    output: ToolOutput, stem: str, tokens: int, count: CountTokens, attachments: Attachments
) -> StoredOutput:
    """Shortens the text to about `tokens`. The files' names start with `stem`."""
    whole = output.text[:MAX_FILE_CHARACTERS]
    shown = await _start_of(whole, max(_LEAST_TOKENS, min(tokens, MAX_RESULT_TOKENS)), count)
    lines, files = [shown], []
    if shortened := shown != output.text:
        files.append(await to_thread(attachments.upload, f"{stem}.txt", "text", whole.encode(), []))
        kept = "The whole" if whole == output.text else f"Its first {len(whole):,}"
        lines.append(
            f"(Shortened: these are the first {len(shown):,} of {len(output.text):,} characters. "
            f"{kept} is the file {stem}.txt, whose passages come with the question.)"
        )
    for number, data in enumerate(output.pictures[:MAX_RESULT_PICTURES], 1):
        try:
            files.append(await to_thread(_store_picture, f"{stem}-{number}", data, attachments))
            lines.append(f"(Picture: {files[-1].name})")
        except PictureError:
            lines.append("(A picture that cannot be read is left out.)")
    if (excess := len(output.pictures) - MAX_RESULT_PICTURES) > 0:
        lines.append(f"(Pictures left out: {excess}.)")
    return StoredOutput("\n".join(filter(None, lines)) or "(No output.)", files, shortened)


async def _start_of(text: str, tokens: int, count: CountTokens) -> str:
    while (size := (await estimate_tokens(text, count))[0]) > tokens:
        text = text[: int(0.95 * len(text) * tokens / size)]
    return text


def _store_picture(stem: str, data: bytes, attachments: Attachments) -> File:
    data = without_damaged_metadata(data)
    suffix = (media_type(data) or "").rpartition("/")[2]
    name, data = shrink_for_storage(f"{stem}.{suffix}", data)
    return attachments.upload(name, "picture", data, [])
