"""Builds regular expressions that match the spellings of a category.

Oarlock matches a new spelling, such as "MALE" or "3.0", by *folding* it to a key, which ignores
case, separators and the like (data/table/cell.c). ONNX cannot edit a string, so this module inverts
that: from a key, it builds a pattern for the strings that fold to the key. The patterns mean the
same in RE2, which ONNX uses, and in Python.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import cache

ANY_TEXT = "(?s:.*)"
PLAIN_NUMBER = r"[-+]?(?:[0-9]{1,99}\.?[0-9]{0,99}|\.[0-9]{1,99})(?:[eE][-+]?[0-9]{1,2})?"

_MAX_KEY_LENGTH = 100  # The full pattern for a much longer key exceeds RE2's memory limit.
_SPACES = "[ \t\n\r\u00a0]*"  # The white space that may surround a cell.
# The thousands separators other than the comma and the point.
_THOUSANDS = " \u00a0\u202f'\u2019"
# Folding removes double quotes, and Unicode's default ignorable code points.
_IGNORED = (
    '["\uff02\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e'
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0]*"
)


def exact_pattern(spellings: Iterable[str]) -> str:
    """Return a pattern for exactly these spellings, with any white space around them."""
    return _padded(map(re.escape, spellings))


def is_number_key(key: str) -> bool:
    """Whether a key has the canonical form that numbers fold to."""
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?", key))


def folded_pattern(key: str, label: str) -> str:
    """Return a pattern for the cells that fold to `key`, which is what `label` folds to."""
    patterns = [_number_pattern(Decimal(key))] if is_number_key(key) else []
    if "-" not in key:  # Only the key of a number keeps a hyphen.
        key = unicodedata.normalize("NFD", key)
        patterns.append(
            _text_pattern(key, label) if len(key) <= _MAX_KEY_LENGTH else _long_text_pattern(label)
        )
    return _padded(patterns)


def _either(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def _padded(patterns: Iterable[str]) -> str:
    return f"{_SPACES}{_either(patterns)}{_SPACES}"


# ---- Text ---------------------------------------------------------------------------------------


def _fold(text: str) -> str:
    """Fold the case and separators of a text, leaving accents as separate combining characters."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return folded.replace("_", " ").replace("-", " ")


@cache
def _characters_by_folding() -> dict[str, str]:
    """Map each piece of a key to the other characters that fold to it.

    A character that folds to several is included only if it is a letter, such as the sharp s.
    Including signs, such as a circled 11, would make the pattern for every long code far larger.
    """
    sources: dict[str, str] = {}
    for character in map(chr, range(0x20000)):
        piece = _fold(character)
        if piece != character and (len(piece) == 1 or character.isalpha()):
            sources[piece] = sources.get(piece, "") + character
    return sources


def _text_pattern(key: str, label: str) -> str:
    """Return a pattern for the texts that fold to `key`."""
    sources = _characters_by_folding()
    own = {_fold(character): character for character in label}
    longest = max([3, *map(len, own)])
    spans = {}  # For each range of the key, the single characters that fold to it.
    for start in range(len(key)):
        for end in range(start + 1, min(start + longest, len(key)) + 1):
            piece = key[start:end]
            found = sources.get(piece, "") + own.get(piece, "")
            if len(piece) == 1:
                found += piece
            if found:
                spans[start, end] = _one_of(set(found))
    # Folding drops a final full stop, so a cell may have one more than the key.
    stop = f"(?:{_one_of('.' + sources['.'])})"
    has_own_stop = len(key) > 1 and key.endswith(".")
    return _IGNORED + _covering(spans, 0, len(key)) + stop + ("" if has_own_stop else "?")


def _long_text_pattern(label: str) -> str:
    """Return a simpler pattern, which allows only other cases, separators and a final full stop."""
    parts = re.split("[-_ ]", label.removesuffix("."))
    return f"(?i:{'[-_ ]'.join(map(re.escape, parts))})[.]?"


def _one_of(characters: Iterable[str]) -> str:
    """Return a pattern for one of `characters`, followed by any characters that folding removes."""
    return f"[{re.escape(''.join(sorted(characters)))}]{_IGNORED}"


def _covering(spans: Mapping[tuple[int, int], str], start: int, end: int) -> str:
    """Return a pattern for every way to cover the range from `start` to `end` with spans.

    This divides and conquers. Cutting where the fewest spans cross keeps the pattern small.
    """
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


def _number_pattern(number: Decimal) -> str:
    """Return a pattern for a number without an exponent, with a decimal point or comma."""
    sign = "[-\u2212]" if number.is_signed() else r"\+?"
    if not number:
        return f"{sign}(?:0+[.,]?0*|[.,]0+)"
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    whole, fraction = whole.lstrip("0"), fraction.rstrip("0")
    return sign + _either([*_ungrouped(whole, fraction), *_grouped(whole, fraction)])


def _decimals(marks: str, fraction: str) -> str:
    """Return a pattern for one of the decimal `marks`, the fraction and any trailing zeros."""
    return f"(?:[{marks}]{fraction}0*){'' if fraction else '?'}"


def _ungrouped(whole: str, fraction: str) -> list[str]:
    """Return the patterns for a number that is written without thousands separators."""
    if not (1 <= len(whole) <= 3 and len(fraction) <= 3):
        return [f"0*{whole}{_decimals('.,', fraction)}"]
    # The comma in 1,230 separates thousands, but in 1,23 or 1,2300 or 01,230 it is a decimal mark.
    zeros = 3 - len(fraction)
    return [
        f"0*{whole}{_decimals('.', fraction)}",
        f"0+{whole}{_decimals(',', fraction)}",
        *(f"{whole},{fraction}{'0' * count}" for count in range(zeros)),
        f"{whole},{fraction}{'0' * zeros}0+",
    ]


def _grouped(whole: str, fraction: str) -> list[str]:
    """Return the patterns for a number that is written with thousands separators."""
    if len(whole) <= 3:
        return []
    groups = f"{int(whole):,}".split(",")
    # A single point is a decimal mark, unless a comma follows it.
    after_points = _decimals(",", fraction) if len(groups) > 2 else f",{fraction}0*"
    return [
        *(separator.join(groups) + _decimals(".,", fraction) for separator in _THOUSANDS),
        ",".join(groups) + _decimals(".", fraction),
        r"\.".join(groups) + after_points,
    ]
