"""A plant's keys and labels as names that a policy can declare."""

import re
import unicodedata
from collections.abc import Iterable


def transliterate(character: str) -> str:
    """Drops a diacritic, and replaces a non-ASCII letter with the last word of its Unicode name, such as `theta`."""
    if unicodedata.combining(character):
        return ""
    if character.isascii() or not character.isalnum():
        return character
    word = re.split("[ -]", unicodedata.name(character, "_"))[-1]
    return word.capitalize() if character.isupper() else word.lower()


def build_name(prefix: str, key: object, default_prefix: str) -> str:
    """Joins `prefix` and `key`. Without a prefix, `default_prefix` precedes a key that is no valid name."""
    text = str(key).replace("-", "minus_") if isinstance(key, int) else str(key)
    word = re.sub(r"[^A-Za-z0-9_]+", "_", "".join(map(transliterate, unicodedata.normalize("NFKD", text))))
    if prefix:
        return f"{prefix}_{word}"
    return word if re.match(r"(?!(if|else)$)[A-Za-z_]", word, re.IGNORECASE) else default_prefix + word


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Appends `_2`, `_3` and so on to a repeated name, since distinct keys can give the same name."""
    unique_names: list[str] = []
    for name in names:
        candidate, count = name, 1
        while candidate in unique_names:
            count += 1
            candidate = f"{name}_{count}"
        unique_names.append(candidate)
    return unique_names
