"""Ollama's API, for programs that offer no other local server."""
