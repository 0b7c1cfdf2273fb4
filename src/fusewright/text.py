"""Names in a model are written by strangers, and must not control a terminal."""


def printable(text: str) -> str:
    """`text` with its control characters spelled as escapes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
