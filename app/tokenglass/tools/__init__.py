"""The tools that a model may call: the built-in ones, web search, and MCP servers."""
