"""Tells what a message wants of the files, by the example that is nearest to it in meaning.

The embedding model is multilingual, so examples in English serve every language that it knows.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from tokenglass.documents.embedder import Embedder

Intent = Literal["summary", "whole", "files", "chat", "question"]

LONGEST_REQUEST = 200  # characters
LEAST_LIKENESS = 0.78
EXAMPLES: dict[Intent, tuple[str, ...]] = {
    "summary": (
        "Summarise this.",
        "Please summarize this document.",
        "Can you summarise the report for me?",
        "Summarise the text in 200 words.",
        "Give me a brief summary.",
        "Sum this up.",
        "tl;dr",
        "Give me an overview of this file.",
        "What is this document about?",
        "What does this file say?",
        "What are the main points of the text?",
        "Summarise chapter 2.",
        "Summarise section 4.",
        "Summarise page 7.",
        "What is chapter 5 about?",
        "Fasse das Dokument zusammen.",
        "Fasse Abschnitt 2 zusammen.",
    ),
    "whole": (
        "Translate this into Spanish.",
        "Translate this document.",
        "Translate it into English.",
        "Proofread this.",
        "Correct the grammar.",
        "Check the text for spelling mistakes.",
        "Rewrite this more simply.",
        "Review this and give me feedback.",
        "Explain this file.",
        "Compare these documents.",
        "Write a quiz about this text.",
        "Convert this to JSON.",
    ),
    "files": (
        "Which files do you have?",
        "List the attached files.",
        "What files are in this folder?",
        "How many documents are there?",
    ),
    "chat": (
        "Thanks.",
        "Thank you very much!",
        "OK",
        "Hello!",
        "Make your answer shorter.",
        "Summarise your last answer.",
    ),
    "question": (
        "Does the document have a summary?",
        "Is there an abstract in the paper?",
        "Who wrote the summary?",
        "When was the report published?",
        "What does the document say about money?",
        "Summarise what it says about prices.",
        "Summarise the clause on liability.",
        "What is the sum?",
        "Sum up the payments for June.",
        "What is the total?",
        "How many rows are there?",
        "How many orders are there?",
        "Which file mentions the deadline?",
        "Which file has the prices?",
        "What is the fee in this file?",
        "Who is named in this document?",
        "What is the date on page 7?",
        "How long is chapter 5?",
        "What does this word mean?",
        "Who is the author?",
        "When was it?",
        "Why?",
    ),
}


def intent_of(message: str, embed: "Embedder") -> Intent:
    if len(message) > LONGEST_REQUEST:
        return "question"
    likeness = _vectors(embed) @ embed([message])[0]
    intents = [intent for intent, examples in EXAMPLES.items() for _ in examples]
    return intents[int(likeness.argmax())] if likeness.max() >= LEAST_LIKENESS else "question"


@lru_cache(1)
def _vectors(embed: "Embedder") -> NDArray[np.float32]:
    return embed([example for examples in EXAMPLES.values() for example in examples])
