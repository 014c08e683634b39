"""A small chat template in Inkling's format. Like Inkling 2's, it doesn't open the reply."""

INKLING = (
    "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}{{ reasoning_effort }}"
    "{% for m in messages %}"
    "{{ '<|message_model|>' if m.role == 'assistant' else '<|message_user|>' }}"
    "<|content_text|>{{ m.content }}<|end_message|>{% for c in m.tool_calls or [] %}"
    "<|message_model|>{{ c.function.name }}<|content_invoke_tool_json|><|end_message|>{% endfor %}"
    "{{ '<|content_model_end_sampling|>' if m.role == 'assistant' }}{% endfor %}"
)
INKLING_TOKENS = (
    "<|message_user|> <|message_model|> <|content_text|> <|content_thinking|> <|end_message|> "
    "<|content_invoke_tool_json|> <|content_model_end_sampling|>"
)
