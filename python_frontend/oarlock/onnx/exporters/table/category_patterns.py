"""Regular expressions for the cells that stand for a category.

Oarlock matches a new spelling by folding it to a key (`oar_cell_folded()` in data/table/cell.c).
ONNX cannot edit a string, so this goes the other way: from a key to a pattern for all that folds to
it. The patterns mean the same in RE2 and in Python.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache

ANY_TEXT = "(?s:.*)"
PLAIN_NUMBER = r"[-+]?(?:[0-9]{1,99}\.?[0-9]{0,99}|\.[0-9]{1,99})(?:[eE][-+]?[0-9]{1,2})?"

_MAX_KEY_LENGTH = 100  # RE2 has no memory for every spelling of one that is much longer.
_SPACES = "[ \t\n\r\u00a0]*"  # Around a cell.
_THOUSANDS = " \u00a0\u202f'\u2019"
# Folding removes double quotes, and Unicode's default ignorable code points.
_IGNORED = (
    '["\uff02\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e'
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0]*"
)


def exact_pattern(words: Iterable[str]) -> str:
    return _padded(map(re.escape, words))


def is_number_key(key: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?", key))


def folded_pattern(key: str, word: str) -> str:
    """`key` is what `word` folds to."""
    patterns = [_number(Decimal(key))] if is_number_key(key) else []
    if "-" not in key:  # Folding leaves that only in a number.
        key = unicodedata.normalize("NFD", key)
        patterns.append(_text(key, word) if len(key) <= _MAX_KEY_LENGTH else _long_text(word))
    return _padded(patterns)


def _either(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def _padded(patterns: Iterable[str]) -> str:
    return f"{_SPACES}{_either(patterns)}{_SPACES}"


# ---- Text ---------------------------------------------------------------------------------------


def _fold(text: str) -> str:
    """With accents apart from their letters."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return folded.replace("_", " ").replace("-", " ")


@cache
def _sources() -> dict[str, str]:
    """The other characters that fold to each piece of a key.

    Of those that fold to several characters it has the letters, such as the sharp s. Signs, such
    as the one for 11 in a circle, would multiply the ways to spell every long code.
    """
    sources: dict[str, str] = {}
    for character in map(chr, range(0x20000)):
        piece = _fold(character)
        if piece != character and (len(piece) == 1 or character.isalpha()):
            sources[piece] = sources.get(piece, "") + character
    return sources


def _text(key: str, word: str) -> str:
    sources, own = _sources(), {_fold(character): character for character in word}
    longest = max([3, *map(len, own)])
    spans = {}
    for start in range(len(key)):
        for end in range(start + 1, min(start + longest, len(key)) + 1):
            piece = key[start:end]
            found = sources.get(piece, "") + own.get(piece, "") + (piece if len(piece) == 1 else "")
            if found:
                spans[start, end] = _one_of(set(found))
    stop = f"(?:{_one_of('.' + sources['.'])})"
    has_own_stop = len(key) > 1 and key.endswith(".")
    return _IGNORED + _covering(spans, 0, len(key)) + stop + ("" if has_own_stop else "?")


def _long_text(word: str) -> str:
    """In any case, with any separators, and with or without a full stop."""
    parts = re.split("[-_ ]", word.removesuffix("."))
    return f"(?i:{'[-_ ]'.join(map(re.escape, parts))})[.]?"


def _one_of(characters: Iterable[str]) -> str:
    return f"[{re.escape(''.join(sorted(characters)))}]{_IGNORED}"


def _covering(spans: Mapping[tuple[int, int], str], start: int, end: int) -> str:
    """Every way to get from `start` to `end` by spans. It is cut where the fewest of them cross."""
    if end - start <= 1:
        return spans.get((start, end), "")
    spans = {(a, b): pattern for (a, b), pattern in spans.items() if start <= a and b <= end}
    crossing: dict[int, list[tuple[int, int]]] = {cut: [] for cut in range(start + 1, end)}
    for a, b in spans:
        for cut in range(a + 1, b):
            crossing[cut].append((a, b))
    cut = min(crossing, key=lambda cut: (len(crossing[cut]), abs(2 * cut - start - end)))
    ways = [_covering(spans, start, cut) + _covering(spans, cut, end)]
    for a, b in crossing[cut]:
        ways.append(_covering(spans, start, a) + spans[a, b] + _covering(spans, b, end))
    return _either(ways) if crossing[cut] else ways[0]


# ---- Numbers ------------------------------------------------------------------------------------


def _number(number: Decimal) -> str:
    """Written out, with either decimal mark and no exponent."""
    sign = "[-\u2212]" if number.is_signed() else r"\+?"
    if not number:
        return f"{sign}(?:0+[.,]?0*|[.,]0+)"
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    whole, fraction = whole.lstrip("0"), fraction.rstrip("0")
    return sign + _either([*_ungrouped(whole, fraction), *_grouped(whole, fraction)])


def _decimals(marks: str, fraction: str) -> str:
    return f"(?:[{marks}]{fraction}0*){'' if fraction else '?'}"


def _ungrouped(whole: str, fraction: str) -> list[str]:
    if not (1 <= len(whole) <= 3 and len(fraction) <= 3):
        return [f"0*{whole}{_decimals('.,', fraction)}"]
    # In 1,230 the comma sets off thousands, but in 1,23 or 1,2300 or 01,230 it cannot.
    zeros = 3 - len(fraction)
    return [
        f"0*{whole}{_decimals('.', fraction)}",
        f"0+{whole}{_decimals(',', fraction)}",
        *(f"{whole},{fraction}{'0' * count}" for count in range(zeros)),
        f"{whole},{fraction}{'0' * zeros}0+",
    ]


def _grouped(whole: str, fraction: str) -> list[str]:
    if len(whole) <= 3:
        return []
    groups = f"{int(whole):,}".split(",")
    # A lone point is decimal, unless a comma follows.
    after_points = _decimals(",", fraction) if len(groups) > 2 else f",{fraction}0*"
    return [
        *(separator.join(groups) + _decimals(".,", fraction) for separator in _THOUSANDS),
        ",".join(groups) + _decimals(".", fraction),
        r"\.".join(groups) + after_points,
    ]
