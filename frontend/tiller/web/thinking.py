"""Telling a model's thinking from its answer."""

OPEN, CLOSE = "<think>", "</think>"


def split_thinking(content: str) -> dict[str, str]:
    """The parts that a reply has so far: its "thought", its "answer", or both."""
    text = content.lstrip()
    if not text.startswith(OPEN):
        return {"answer": content}
    thought, closed, answer = text.removeprefix(OPEN).partition(CLOSE)
    return {"thought": thought, "answer": answer.lstrip()} if closed else {"thought": thought}


def answer_of(content: str) -> str:
    return split_thinking(content).get("answer", "")
