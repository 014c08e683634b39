"""The local API, in the shapes of OpenAI's, Anthropic's and Ollama's."""
