"""Chats as one web page, which needs no other file and runs no script."""

from collections.abc import Iterable, Iterator
from html import escape
from itertools import chain, islice

from tokenglass.core.messages import only_documents
from tokenglass.core.units import count_of
from tokenglass.store.exporting import SPEAKERS, cited
from tokenglass.store.records import Chat, ChatMessage
from tokenglass.ui.markdown.stream import SLICE, BoundedStream, MarkdownStream
from tokenglass.ui.sharing.markup import COLOURS, Markup

PICTURE_SIZE = 420
MOST_NAMED = 5  # of a message's files
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body {{ font-family: Inter, system-ui, sans-serif; font-size: 15px; color: {text}; }}
h1 {{ font-size: 24px; }}
h2 {{ font-size: 13px; color: {muted}; margin-top: 26px; margin-bottom: 6px; }}
p {{ margin-top: 8px; margin-bottom: 8px; }}
pre, code {{ font-family: "JetBrains Mono", ui-monospace, monospace; font-size: 13px; }}
pre {{ background-color: {panel}; white-space: pre-wrap; }}
table {{ border-collapse: collapse; margin-top: 8px; margin-bottom: 8px; }}
th {{ background-color: {raised}; }}
td, th {{ border-bottom: 1px solid {border}; }}
a {{ color: {accent}; }}
.typed {{ background-color: {raised}; white-space: pre-wrap; }}
.aside, details {{ color: {muted}; font-size: 13px; }}
""".format_map(COLOURS)
BROWSER_STYLE = """
body { max-width: 760px; margin: 32px auto; padding: 0 16px; line-height: 1.5; background: #fff; }
p, pre, h1 { overflow-wrap: anywhere; }
pre, .typed { padding: 10px 14px; border-radius: 10px; }
table { display: block; overflow-x: auto; }
img { max-width: 100%; object-fit: contain; }
article + article { margin-top: 64px; }
"""


def as_html(chats: Iterable[Chat]) -> Iterator[str]:
    chats = iter(chats)
    first = list(islice(chats, 1))
    yield (
        '<!doctype html>\n<html><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(first[0].title if first else 'Chats')}</title>\n"
        f"<style>{STYLE}{BROWSER_STYLE}</style></head><body>\n"
    )
    for chat in chain(first, chats):
        yield "<article>\n"
        yield from chat_html(chat)
        yield "</article>\n"
    yield "</body></html>\n"


def chat_html(chat: Chat, most_columns: int | None = None) -> Iterator[str]:
    """Write the branch on show. Documents are named, but their text stays out."""
    yield f'<h1 dir="auto">{escape(chat.title)}</h1>\n'
    if chat.system_prompt.strip():
        yield f"<h2>System prompt</h2>\n{_typed(chat.system_prompt)}"
    for message in chat.branch():
        generation = message.generation
        yield f"<h2>{escape((generation and generation.model) or SPEAKERS[message.role])}</h2>\n"
        yield from _attachments(message)
        if message.reasoning:
            yield "<details><summary>Reasoning</summary>\n"
            yield from _markdown(message.reasoning, most_columns)
            yield "</details>\n"
        if message.role == "user":
            yield _typed(message.text) if message.text else ""
        elif generation and generation.schema is not None:
            yield f"<pre>\n{escape(message.text)}</pre>\n"
        else:
            yield from _markdown(message.text, most_columns)
        yield from _calls(message)
        for line, passages in cited(chat, message):
            yield f'<p class="aside">{"<br>→ ".join(map(escape, [line, *passages]))}</p>\n'


def _typed(text: str) -> str:
    return f'<p class="typed" dir="auto">{escape(text).replace(chr(10), "<br>")}</p>\n'


def _markdown(text: str, most_columns: int | None) -> Iterator[str]:
    stream = BoundedStream(MarkdownStream())
    for start in range(0, len(text), SLICE):
        stream.append(text[start : start + SLICE])
    return Markup(most_columns).of(stream.units)


def _attachments(message: ChatMessage) -> Iterator[str]:
    for each in message.pictures:
        scale = min(PICTURE_SIZE / max(each.width, each.height), 1)
        size = f'width="{round(each.width * scale)}" height="{round(each.height * scale)}"'
        yield f'<p><img src="{each.data_url}" alt="{escape(each.name)}" {size}></p>\n'
    if names := [each.name for each in only_documents(message.attachments)]:
        more = f", and {count_of(len(names) - MOST_NAMED, 'more file')}" * (len(names) > MOST_NAMED)
        yield f'<p class="aside">Attached: {escape(", ".join(names[:MOST_NAMED]))}{more}</p>\n'


def _calls(message: ChatMessage) -> Iterator[str]:
    for call in message.tool_calls:
        yield f'<p class="aside">Tool call to {escape(call.name)}</p>\n'
        yield f"<pre>\n{escape(call.arguments)}</pre>\n"
        if result := message.result_of(call):
            read = "".join(f"\nRead: {each.name}" for each in result.documents)
            yield f'<p class="aside">Result ({result.outcome})</p>\n'
            yield f"<pre>\n{escape(result.text + read)}</pre>\n"
