"""The chat: pages, fragments, running replies, Markdown and the backend's client."""

from tiller.web.app import create_app

__all__ = ["create_app"]
