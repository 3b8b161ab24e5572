"""What the model is shown of a thread's files: whole ones, and passages of the others."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import groupby

from tiller.conversation.details import ConsultedFile, QuotedPassage
from tiller.conversation.files.passages import (
    FileText,
    Passage,
    Similarities,
    best_passages,
    passages_of,
)
from tiller.formats.pdf import UNREAD_PICTURE, UNREAD_TEXT
from tiller.formats.pictures import data_url
from tiller.records.chat import Message, last_question_depth
from tiller.records.parts import File
from tiller.store.attachments import Attachments

# Shares of the context: for one message's whole files, for passages, and for both together.
_WHOLE_SHARE, _PASSAGE_SHARE, _COMBINED_SHARE = 1 / 2, 1 / 4, 5 / 8
# Passages are prefilled again for each question, so more of them would mostly delay the reply.
MAX_PASSAGE_TOKENS = 2048
_PASSAGE_TOKENS = 160
_BLANK = "…"
# The token count of a long text is estimated from this many samples of this length.
_SAMPLES, _SAMPLE_CHARACTERS = 8, 4000

CountTokens = Callable[[str], Awaitable[int]]
# Compares passages with questions by meaning, if that is possible now.
Compare = Callable[[Sequence[Passage], Sequence[str]], Awaitable[list[Similarities] | None]]


@dataclass(frozen=True)
class MeasuredFile:
    source: FileText
    tokens: int
    exact: bool
    whole: bool = False

    @property
    def passage_length(self) -> int:
        """A passage's length in characters: four per token in English, one in tables or Chinese."""
        return max(_PASSAGE_TOKENS * sum(map(len, self.source.pages)) // max(self.tokens, 1), 100)

    @property
    def to_search(self) -> FileText:
        return replace(self.source, passage_length=self.passage_length)

    @property
    def pages_with_pictures(self) -> list[int]:
        return self._pages_with(UNREAD_PICTURE)

    @property
    def unread_pages(self) -> list[int]:
        """The pages without text, or in a font that cannot be read."""
        blank = [number for number, page in enumerate(self.source.pages, 1) if not page.strip()]
        return sorted(blank + self._pages_with(UNREAD_TEXT))

    def _pages_with(self, note: str) -> list[int]:
        pages = self.source.pages if self.source.unit == "page" else ()
        return [number for number, page in enumerate(pages, 1) if note in page]


async def estimate_tokens(text: str, count: CountTokens) -> tuple[int, bool]:
    """A text's token count, and whether that is exact or estimated."""
    if len(text) <= _SAMPLES * _SAMPLE_CHARACTERS:
        return await count(text), True
    starts = (number * len(text) // _SAMPLES for number in range(_SAMPLES))
    sample = "".join(text[start : start + _SAMPLE_CHARACTERS] for start in starts)
    return await count(sample) * len(text) // len(sample), False


class FileContext:
    """The files of one prompt.

    Whether a file is sent whole depends on its own message alone, which keeps the prompt cache.
    """

    def __init__(
        self,
        attachments: Attachments,
        count: CountTokens,
        compare: Compare,
        budget: int,
        vision: bool,
        shared: Sequence[File] = (),
    ) -> None:
        # The files of the chat's project, of which the model gets passages.
        self.shared = shared
        self._attachments = attachments
        self._count = count
        self._compare = compare
        self._budget = budget
        self._vision = vision
        self._measured: dict[File, MeasuredFile | None] = {}
        self._urls: dict[File, str] = {}
        # The best passages of some files, and whether meaning took part in finding them.
        self._rankings: dict[frozenset[File], tuple[list[Passage], bool]] = {}

    def shrunk(self, divisor: int) -> "FileContext":
        """A copy with a smaller token budget. It shares what has been read and searched."""
        smaller = copy(self)
        smaller._budget //= divisor
        return smaller

    async def weigh(self, files: Sequence[File]) -> list[MeasuredFile]:
        """One message's files that have text, with their sizes and whether each is sent whole."""
        weighed, left = [], self._budget * _WHOLE_SHARE
        for file in files:
            if measured := await self._measure(file):
                weighed.append(replace(measured, whole=measured.tokens <= left))
                left -= measured.tokens * weighed[-1].whole
        return weighed

    async def with_files(self, message: Message, blank: bool = False) -> Message:
        """The message, with its whole files and the other files' names before its text.

        `blank` leaves out the files' content but keeps their headings, since a model steered
        toward a heading repeats it.
        """
        # A result names its own files, and has the start of a long one.
        if not message.files or message.results:
            return message
        shown = [
            _quoted(f"Text of {each.source.file.name}", _BLANK if blank else each.source.text)
            if each.whole
            else _name_only(each.source.file)
            for each in await self.weigh(message.files)
        ]
        unseen = [] if self._vision and not blank else list(map(_name_only, _images_of(message)))
        content = "\n\n".join([*shown, *unseen, message.content]).strip()
        return replace(message, content=content, parts=[])

    async def images(self, thread: Sequence[Message], cut: int) -> dict[int, list[str]]:
        """By depth, the data URLs of the images from `cut` on, and of the last question's."""
        asked = last_question_depth(thread)
        return {
            depth: [await self.url(file) for file in files]
            for depth in range(min(cut, asked), len(thread))
            if self._vision
            and thread[depth].role == "user"
            and (files := _images_of(thread[depth]))
        }

    async def url(self, image: File) -> str:
        if image not in self._urls:
            self._urls[image] = await to_thread(
                lambda: data_url(self._attachments.get(image.id).data)
            )
        return self._urls[image]

    async def passages(self, thread: Sequence[Message], cut: int) -> list[ConsultedFile]:
        """The files that the model does not get whole, and what it gets of them instead."""
        pictures = [] if self._vision else [file for each in thread for file in _images_of(each)]
        unseen = [ConsultedFile(name=file.name, passages=[], unseen=True) for file in pictures]
        return await self._search(thread, cut) + unseen

    async def _search(self, thread: Sequence[Message], cut: int) -> list[ConsultedFile]:
        """Passages for the last question, from files that are too long or in dropped turns."""
        measured: dict[File, MeasuredFile] = {}
        searched: dict[File, None] = {}
        for each in await self.weigh(self.shared):
            measured[each.source.file], searched[each.source.file] = each, None
        for depth, message in enumerate(thread):
            for each in await self.weigh(message.files):
                measured[each.source.file] = each
                if depth < cut or not each.whole or message.results:
                    searched[each.source.file] = None
        if not searched:
            return []
        asked = [each for each in reversed(thread) if each.is_question][:2]
        latest = await self.weigh(asked[0].files if asked else [])
        taken = sum(each.tokens for each in latest if each.whole)
        left = min(
            self._budget * _PASSAGE_SHARE,
            self._budget * _COMBINED_SHARE - taken,
            MAX_PASSAGE_TOKENS,
        )
        if (files := frozenset(searched)) not in self._rankings:
            # All the thread's files share one index, so that no cut has to build another.
            sources = [each.to_search for each in measured.values()]
            questions = [each.content for each in asked] or [""]
            similar = await self._compare(await to_thread(passages_of, sources, files), questions)
            best = await to_thread(best_passages, sources, questions, files, similar)
            self._rankings[files] = best, similar is not None
        ranking, by_meaning = self._rankings[files]
        chosen: list[Passage] = []
        for passage in ranking:
            tokens = await self._count(f"[{passage.place}]\n{passage.text}")
            if tokens > left:
                break
            chosen.append(passage)
            left -= tokens
        by_file = {file: list(run) for file, run in groupby(sorted(chosen), lambda p: p.file)}
        return [
            ConsultedFile(
                name=file.name,
                passages=[QuotedPassage(place=p.place, text=p.text) for p in by_file.get(file, [])],
                source=file.id if file in self.shared else "",
                by_meaning=by_meaning,
            )
            for file in searched
            if file in by_file or file not in self.shared
        ]

    async def _measure(self, file: File) -> MeasuredFile | None:
        if file not in self._measured:
            source = await to_thread(lambda: FileText.of(file, self._attachments.pages(file.id)))
            self._measured[file] = (
                MeasuredFile(source, *await estimate_tokens(source.text, self._count))
                if source.pages
                else None
            )
        return self._measured[file]


def format_passages(consulted: Sequence[ConsultedFile], blank: bool = False) -> str:
    def placed(passage: QuotedPassage) -> str:
        return f"[{passage.place}]\n{_BLANK if blank else passage.text}"

    return "\n\n".join(
        _quoted(f"Passages of {file.name}", "\n\n".join(map(placed, file.passages)))
        for file in consulted
        if file.passages
    )


def _images_of(message: Message) -> list[File]:
    return [file for file in message.files if file.kind == "picture"]


def _name_only(file: File) -> str:
    return f"(Attached: {file.name})"


def _quoted(title: str, text: str) -> str:
    """Uses triple quotes, since small models copy XML tags into their replies."""
    return f'{title}:\n"""\n{text}\n"""'
