"""Say it once: the model reads what a message asks of its reply, and that becomes rules."""

from tiller.wishes.merging import with_wishes, without_said
from tiller.wishes.reading import Reading

__all__ = ["Reading", "with_wishes", "without_said"]
