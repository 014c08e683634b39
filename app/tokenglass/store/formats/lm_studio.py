"""LM Studio's conversation files."""

from tokenglass.store.formats.tree import Node, Record, build_chat, dicts, paragraphs, text_of
from tokenglass.store.records import Chat


def read(record: Record) -> Chat:
    """Read a chat. Each message has versions, and it goes on from the selected one."""
    nodes: list[Node] = []
    parent = None
    for place, message in enumerate(record["messages"]):
        versions = [
            _node(f"{place}.{n}", parent, each)
            for n, each in enumerate(message.get("versions") or ())
        ]
        if versions:
            nodes += versions
            parent = versions[min(message.get("currentlySelected") or 0, len(versions) - 1)].id
    began = record.get("createdAt")
    return build_chat(
        ("lm-studio", began, [node.text for node in (nodes[:1] if began else nodes)]),
        nodes,
        title=record.get("name"),
        system=record.get("systemPrompt"),
        current=parent,
        created=began,
        updated=record.get("assistantLastMessagedAt") or record.get("userLastMessagedAt"),
    )


def _node(name: str, parent: str | None, version: Record) -> Node:
    texts: dict[bool, list[str]] = {False: [text_of(version.get("content"))], True: []}
    for step in version.get("steps") or ():
        if step.get("type") == "contentBlock":
            is_thinking = (step.get("style") or {}).get("type") == "thinking"
            texts[is_thinking].append(text_of(step.get("content")))
    text, reasoning = map(paragraphs, texts.values())
    node = Node(name, parent, version.get("role") or "assistant", text, reasoning)
    for part in dicts(version.get("content")):
        if part.get("type") == "file":
            node.attach(part.get("name") or part.get("fileIdentifier"))
    return node
