"""The operator's MCP servers: their declarations, sessions, tools and results."""
