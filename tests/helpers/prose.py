"""Real English text that comes with the pinned Python, so that none is committed or downloaded."""

from pydoc_data.topics import topics


def manual():
    """The language reference, some 500 KB, with its paragraphs unwrapped."""
    paragraphs = "\n\n".join(topics[name] for name in sorted(topics)).split("\n\n")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
