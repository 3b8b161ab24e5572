"""The chat with MCP servers that others wrote. docs/benchmarks.md has the commands."""
