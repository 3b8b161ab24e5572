"""Separates a reply's thinking from its answer, piece by piece."""

from typing import Literal

from tiller.prompts import THINK_END, THINK_START


class ReasoningSplitter:
    """Only a tag that opens the reply counts; one further on is something the model quotes."""

    def __init__(self, *, enabled: bool, thinking_open: bool) -> None:
        self._state: Literal["start", "thinking", "answer"] = "answer"
        if enabled:
            self._state = "thinking" if thinking_open else "start"
        self._after_tag = False
        self._held = ""

    def push(self, text: str, *, final: bool = False) -> tuple[str, str]:
        """The thinking and the answer that are now certain."""
        self._held += text
        thinking = ""
        if self._state == "start":
            opening = self._held.lstrip()
            if opening.startswith(THINK_START):
                self._enter("thinking", opening.removeprefix(THINK_START))
            elif final or not THINK_START.startswith(opening):
                self._state = "answer"
        if self._state == "thinking":
            inside, end, after = self._held.partition(THINK_END)
            if end:
                thinking = self._release(len(inside))
                self._enter("answer", after)
            else:
                thinking = self._release(len(inside) - (0 if final else _partial_end(inside)))
        return thinking, self._release(len(self._held)) if self._state == "answer" else ""

    def _enter(self, state: Literal["thinking", "answer"], rest: str) -> None:
        self._state, self._held, self._after_tag = state, rest, True

    def _release(self, length: int) -> str:
        text, self._held = self._held[:length], self._held[length:]
        if self._after_tag:
            text = text.lstrip()
            self._after_tag = not text
        return text


def _partial_end(text: str) -> int:
    """How many characters at the end could be the beginning of the closing tag."""
    return max(n for n in range(len(THINK_END)) if text.endswith(THINK_END[:n]))
