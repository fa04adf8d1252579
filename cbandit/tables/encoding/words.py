"""Sums up a text's words in a few numbers, by latent semantic analysis. It needs no language's rules or vocabulary.

A *term* is a word, or a run of 3 to 5 of its letters, and is known only by its 32-bit hash. The runs let inflected and
misspelt words share terms, and stand in for words in scripts without spaces. A text's terms are weighted by TF-IDF, and
projected on the leading singular vectors of the fitted texts. A term that only one of those had is forgotten.
"""

import math
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Singles
from cbandit.core.state import Shape

MOST_LETTERS = 5000
"""Only so many characters are read from the start of a text."""
BAG = np.dtype([("term", "<u4"), ("weight", "<f4")])
"""The element of a *bag*, which is an array of a text's distinct terms in the order of their hashes."""
Bag = NDArray[np.void]

_MOST_TERMS = 1 << 15  # the commonest terms are kept
_MOST_CACHED_WORDS = 100_000
_RUNS = (3, 4, 5)
_IDF_POWER = 1.5  # above 1, it keeps a language's commonest words from taking the leading components
_LENGTH_POWER = (
    0.25  # each of a word's n terms has the weight n^-this, so that long words do not drown short ones
)


@cache
def _patterns() -> tuple[Any, Any]:
    """Return the patterns for a word, and for two adjacent Chinese characters.

    Unlike `re`, `regex` keeps combining marks inside words. A Chinese character or an emoji is a word by itself.
    """
    import regex

    return regex.compile(r"[\w--\p{Han}]+|[\p{Han}\p{So}]", regex.V1), regex.compile(r"\p{Han}{2}")


def words_of(text: str) -> Counter[str]:
    """Count a text's words, ignoring case and Unicode form. Each pair of Chinese characters is a word too."""
    word, pair = _patterns()
    text = text[:MOST_LETTERS]
    if text.isascii():
        return Counter(word.findall(text.lower()))
    text = unicodedata.normalize("NFKC", text).casefold()
    return Counter(word.findall(text) + pair.findall(text, overlapped=True))


def _terms_of(word: str) -> list[int]:
    """Return the hashes of a word's distinct terms."""
    padded = f" {word} "
    terms = [padded]
    if word.isascii() or not _patterns()[1].match(
        word
    ):  # a pair of Chinese characters has no parts of its own
        terms += [padded[start : start + n] for n in _RUNS for start in range(len(padded) - n + 1)]
    return sorted({zlib.crc32(term.encode(errors="replace")) for term in terms})


def bags_of(texts: Iterable[str]) -> list[Bag]:
    """Return each text's bag. A word that occurs c times gives its terms a weight in proportion to 1 + log c."""
    terms_of = cache(lambda word: np.array(_terms_of(word), np.uint32))
    bags = []
    for text in texts:
        counts = words_of(text)
        terms = [terms_of(word) for word in counts]
        sizes = np.fromiter(map(len, terms), np.int64, len(terms))
        weights = (1 + np.log(list(counts.values()))) * sizes**-_LENGTH_POWER
        distinct, places = np.unique(np.concatenate([np.empty(0, np.uint32), *terms]), return_inverse=True)
        bag = np.empty(len(distinct), BAG)
        bag["term"] = distinct
        bag["weight"] = np.bincount(places, weights.repeat(sizes))
        bags.append(bag)
    return bags


def with_shared_terms(bags: Sequence[Bag]) -> list[Bag]:
    """Return distinct texts' bags with only the commonest terms that two or more have.

    They are sorted, so that not even their order depends on a term that was taken out.
    """
    terms, frequencies = np.unique(np.concatenate([np.empty(0, BAG), *bags])["term"], return_counts=True)
    is_kept = np.zeros(len(terms), bool)
    is_kept[np.argsort(-frequencies, kind="stable")[:_MOST_TERMS]] = True
    is_kept &= frequencies > 1
    return sorted((bag[is_kept[terms.searchsorted(bag["term"])]] for bag in bags), key=np.ndarray.tobytes)


@dataclass(frozen=True, eq=False)
class WordSpace:
    """A linear map from a text's terms to k numbers."""

    terms: Annotated[NDArray[np.uint32], Shape("terms")]  # the hashes of the known terms, sorted
    axes: Annotated[Singles, Shape("terms", "k")]  # each term's IDF times its singular vectors

    @classmethod
    def fit(cls, bags: Sequence[Bag], most_components: int) -> Self:
        """Fit to what `with_shared_terms` returns. Few texts or few terms give fewer components."""
        terms, frequencies = np.unique(np.concatenate([np.empty(0, BAG), *bags])["term"], return_counts=True)
        if not len(terms):
            return cls(terms, np.empty((0, 0), np.float32))

        from scipy import sparse
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        idf = ((1 + np.log((1 + len(bags)) / (1 + frequencies))) ** _IDF_POWER).astype(np.float32)
        weights = normalize(_weights(bags, terms) @ sparse.diags_array(idf))
        k = min(most_components, *weights.shape)
        _, strengths, vectors = randomized_svd(weights, k, n_iter=5, random_state=0)
        axes = idf[:, None] * vectors[strengths > 1e-3 * strengths[0]].T
        return cls(terms, np.ascontiguousarray(axes, np.float32))

    def of_bags(self, bags: Sequence[Bag]) -> Floats:
        """Return the (n, k) points of the texts that have these bags."""
        if not len(self.terms):
            return np.zeros((len(bags), self.axes.shape[1]))
        return np.asarray(_weights(bags, self.terms) @ self.axes, np.float64)

    def __call__(self, text: str) -> Floats:
        """Return one text's point, (k,), which is 0 if none of its terms is known.

        The map is linear in the words, so each word's point is worked out once and kept.
        """
        counts = words_of(text)
        if not (counts and self.axes.shape[1]):
            return np.zeros(self.axes.shape[1])
        known = self._word_points
        points = np.frombuffer(b"".join([known.get(word) or self._add(word) for word in counts]))
        weights = np.array([1 + math.log(count) if count > 1 else 1.0 for count in counts.values()])
        return weights.dot(points.reshape(len(counts), -1))  # type: ignore[no-any-return]

    def _add(self, word: str) -> bytes:
        """Work out a word's point, and keep it."""
        terms = _terms_of(word)
        rows = [row for row in map(self._rows.get, terms) if row is not None]
        weights = np.full(len(rows), len(terms) ** -_LENGTH_POWER)
        point: bytes = weights.dot(self.axes.take(rows, axis=0)).tobytes()
        if len(self._word_points) >= _MOST_CACHED_WORDS:
            self._word_points.clear()
        self._word_points[word] = point
        return point

    def knows_any_word(self, text: str) -> bool:
        """Return whether any of a text's terms is known."""
        start = text[:12].lower().partition(" ")[0]
        return any(self._word_points.get(start, b"")) or bool(
            self(text).any()
        )  # the first word is usually enough

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {term: row for row, term in enumerate(self.terms.tolist())}

    @cached_property
    def _word_points(self) -> dict[str, bytes]:
        """The points of the words met so far, as bytes, which are far quicker to stack than arrays."""
        return {}

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """Send the fields to a worker process without the caches, which hold words as they were written."""
        return type(self), (self.terms, self.axes)


def _weights(bags: Sequence[Bag], terms: NDArray[np.uint32]) -> Any:
    """Return the sparse (texts, terms) matrix of the weights of these sorted terms."""
    from scipy import sparse

    entries = np.concatenate(bags)
    rows = np.repeat(np.arange(len(bags)), list(map(len, bags)))
    columns = terms.searchsorted(entries["term"]).clip(max=len(terms) - 1)
    known = terms[columns] == entries["term"]
    return sparse.csr_array(
        (entries["weight"][known], (rows[known], columns[known])), (len(bags), len(terms))
    )
