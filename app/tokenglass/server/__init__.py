"""The local API, in the shape of OpenAI's."""
