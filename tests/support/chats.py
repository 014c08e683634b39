"""Made-up chats, whose every message can be told by its text."""

import random
from contextlib import closing

from tokenglass.core.events import Stats
from tokenglass.core.messages import make_parts
from tokenglass.core.settings import Decoding
from tokenglass.core.trace import Trace
from tokenglass.store.database import ChatStore
from tokenglass.store.records import Chat, ChatMessage, GenerationInfo


def add_turn(chat, text, prompt_tokens=0):
    """With `prompt_tokens`, a reply gets a trace of about three bytes a token."""
    role = ("user", "assistant")[len(chat.messages) % 2]
    message = chat.add(ChatMessage(role=role, parts=make_parts(text), parent_id=chat.leaf_id))
    if prompt_tokens and role == "assistant":
        stats = Stats(context=9, prompt_tokens=2, reused_tokens=1)
        message.generation = GenerationInfo(status="stop", stats=stats, settings=[(0, Decoding())])
        ids = random.Random(0).choices(range(99_999), k=prompt_tokens)
        message.trace = Trace(vocabulary="v", prompt_ids=tuple(ids))
    return message


def made_up_chats(count, length=10, prompt_tokens=0, repeats=(2, 20, 20, 100, 900)):
    noise, chats = random.Random(count), []
    for number in range(count):
        chats.append(chat := Chat(title=f"Chat {number}", system_prompt="Be brief."))
        for turn in range(length):
            add_turn(chat, f"<{number}.{turn}> é " * noise.choice(repeats) + "end", prompt_tokens)
    return chats


def opened(home):
    return closing(ChatStore(home / "chats.db"))


def all_chats(store):
    return {each.id: store.load(each.id) for each in store.summaries()}


def by_id(chats):
    return {chat.id: chat for chat in chats}


def files_holding(home, text):
    """Name the files of a home that have this text."""
    return [f.name for f in home.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]
