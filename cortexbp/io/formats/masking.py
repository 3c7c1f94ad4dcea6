"""Hide comments, and the delimiters inside quoted names, so that a reader can split on delimiters."""

import re

_PRIVATE_USE = 0xF0000
_SPACES = [character for character in map(chr, range(0x3001)) if character.isspace() and character != "\n"]
MASK = {ord(character): _PRIVATE_USE + ord(character) for character in (*_SPACES, *'{}(),;|="')}
UNMASK = {masked: code for code, masked in MASK.items()}


def blank(match: re.Match[str]) -> str:
    """Spaces in place of a match, so that positions and lines stay as they were."""
    return "\n".join(" " * len(line) for line in match[0].split("\n"))
