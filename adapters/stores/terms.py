"""Turns text and queries into search terms, in the same way for every database.

Letter case, accents and compatibility forms are folded away. A word is one term. So is a symbol,
and a word with the symbol after it, as in "10%". A script that does not space its words has a term
at each character: that character and the two after it. A term holds only `a-z`, `0-9` and
characters outside ASCII, so none of it is syntax to `LIKE`, FTS5 or `tsquery`.

Terms are stored. A change to how they are made needs a migration that indexes all chats again.
"""

import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Iterator

import attrs

_LONGEST_WORD = 40
_GRAM = 3
_PASSAGE = 32_000
_OVERLAP = 256
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
    "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uac00-\ud7a3"  # Kana and Hangul
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670"  # Accents and vowel points
    "\u00ad\u0640\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff]"  # Joiners and the like
)
_PLAIN_LETTERS = str.maketrans("ıłøđħ", "ilodh")
"""Letters that people type without their stroke or with a dot, and that Unicode does not split."""
_PUNCTUATION = frozenset("\"'`.,;:!?()[]“”„‘’«»「」『』《》。、・¿¡")  # noqa: RUF001
"""A query's words are found with or without these."""
# Folding leaves no full-width form in a text, so those can stand for ASCII's symbols.
_ESCAPES = {ord(symbol): ord(symbol) + 0xFEE0 for symbol in string.punctuation}
_OWN_TERM = re.compile(rf"[a-z0-9]{{1,{_LONGEST_WORD}}}")
"""Most words of English are their own terms, and need no folding."""
_ASCII_TOKEN = re.compile(r"()([a-z0-9]+)(?=([!-~]?))|([!-~])")


@attrs.frozen
class Term:
    """What a passage must have: this term, or with `is_prefix` any that begins with it."""

    text: str
    is_prefix: bool


def passages(text: str) -> Iterator[str]:
    """Yield the distinct terms of each stretch of a text, with a space before and after each.

    A stretch takes a few milliseconds. Stretches overlap, so each word is whole in one of them.
    """
    for start in range(0, len(text), _PASSAGE):
        pieces = set(text[start : start + _PASSAGE + _OVERLAP].split())
        terms = set(filter(_OWN_TERM.fullmatch, pieces))
        for unspaced, word, following, symbol in set(_tokens(" ".join(pieces - terms))):
            if unspaced:
                terms.update(unspaced[at : at + _GRAM] for at in range(len(unspaced)))
            elif word:
                terms.update((word[:_LONGEST_WORD], _with_symbol(word, following)))
            else:
                terms.add(symbol.translate(_ESCAPES))
        if terms:
            yield f" {' '.join(terms)} "


def query_terms(query: str) -> list[Term]:
    """Return what a passage must have to match a query. Nothing in a query is an operator."""
    terms: list[Term] = []
    punctuation: list[Term] = []
    for unspaced, word, following, symbol in _tokens(query):
        if unspaced:
            starts = range(max(len(unspaced) - _GRAM, 0) + 1)
            terms += [Term(unspaced[at : at + _GRAM], len(unspaced) < _GRAM) for at in starts]
        elif word:
            terms.append(Term(_with_symbol(word, following), is_prefix=not following))
        else:
            kept = punctuation if symbol in _PUNCTUATION else terms
            kept.append(Term(symbol.translate(_ESCAPES), is_prefix=False))
    return list(dict.fromkeys(terms or punctuation))


def _with_symbol(word: str, following: str) -> str:
    symbol = "" if following in _PUNCTUATION else following.translate(_ESCAPES)
    return word[:_LONGEST_WORD] + symbol


def _tokens(text: str) -> list[tuple[str, str, str, str]]:
    """Fold and cut a text into runs of unspaced script, words with what follows, and symbols."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    plain = _IGNORED.sub("", folded).translate(_PLAIN_LETTERS)
    return _token_pattern().findall(unicodedata.normalize("NFC", plain))


@functools.cache
def _token_pattern() -> re.Pattern[str]:
    # Indic scripts write their vowels with marks, which `\w` leaves out.
    codes = itertools.chain(range(0x300, 0x3000), range(0xA600, 0xAC00))
    marks = "".join(c for c in map(chr, codes) if unicodedata.category(c).startswith("M"))
    word = rf"(?:[^\W_{_UNSPACED}]|(?![{_UNSPACED}])[{marks}])+"
    symbol = rf"_|[^\w\s{_UNSPACED}\x00-\x1f\x7f-\x9f\u200b\ud800-\udfff]"
    return re.compile(rf"([{_UNSPACED}]+)|({word})(?=({symbol})?)|({symbol})")
