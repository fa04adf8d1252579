"""Encodes a column of free text as a block of features for its words, and another for a sentence embedding."""

import base64
import math
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, takewhile
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Kind
from cbandit.core.progress import with_progress
from cbandit.core.state import Shape, Sizes, require
from cbandit.tables.encoding.column import MISSING, ColumnEncoding, LeftOut, Notation, Requests, is_blank
from cbandit.tables.encoding.sentences import SentenceModel, named_model, recorded_model
from cbandit.tables.encoding.words import BAG, MOST_LETTERS, Bag, WordSpace, bags_of, with_shared_terms

if TYPE_CHECKING:
    import pandas as pd

COMPONENTS = 32
"""The most features in each block."""
ENOUGH_TEXTS = 4000
"""An encoding that may still learn is refitted as texts come, until it has seen this many distinct ones."""
_REFIT_GROWTH = 1.4  # such an encoding is refitted whenever its texts have grown by this factor
_MOST_SEEN_BYTES = 16_000_000  # it also stops learning once their bags take this much
# A fit reads a random sample of the texts, within these limits.
_MOST_TEXTS = 20_000
_MOST_FITTED_LETTERS = 3_000_000
_TEXTS_PER_AXIS = (
    4  # an embedding keeps at most one component for so many texts, so that none describes one text
)


class Scale(NamedTuple):
    """Gives points a length of 1, so that a text's length does not matter, and then a total variance of 1."""

    centre: Annotated[Floats, Shape("k")]
    factor: float

    @classmethod
    def fit(cls, points: Floats) -> Scale:
        directions = _unit(points)[points.any(axis=1)]
        if not len(directions):
            return cls(np.zeros(points.shape[1]), 1.0)
        # The floor keeps texts that are all alike from magnifying the first that differs.
        return cls(directions.mean(axis=0), max(float(directions.var(axis=0).sum()), 0.25) ** -0.5)

    def __call__(self, point: Floats) -> Floats:
        """Scale one point. 0, which stands for a text with nothing known in it, stays at the centre."""
        length = math.sqrt(point @ point)
        return (point / length - self.centre) * self.factor if length else point


@dataclass(frozen=True, eq=False)
class Embedding:
    """A sentence-embedding model, and the principal components of the fitted texts' vectors."""

    name: str  # on Hugging Face, or the full path of a folder
    revision: str | None  # the commit on Hugging Face, or None for a folder
    sha256: str  # of the model's files
    mean: Annotated[Singles, Shape("width")]
    axes: Annotated[Singles, Shape("width", "k")]
    scale: Scale

    @classmethod
    def fit(cls, name: str, model: SentenceModel, vectors: Singles) -> Self:
        k = min(COMPONENTS, len(vectors) // _TEXTS_PER_AXIS)
        mean = vectors.mean(axis=0) if k else np.zeros(model.width, np.float32)
        centred = (vectors - mean).astype(np.float64)
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :k]
        revision = model.files.revision
        name = name if revision else str(model.files.folder)
        return cls(name, revision, model.sha256, mean, axes.astype(np.float32), Scale.fit(centred @ axes))

    @cached_property
    def model(self) -> SentenceModel:
        """The model, which is loaded on first use. Raises InputError if it is missing or has changed."""
        model = recorded_model(self.name, self.revision, self.sha256)
        require(model.width == len(self.mean))
        return model

    def found_at(self, name: str) -> Self:
        """Return a copy that takes the same model from another folder or name, downloading it if need be."""
        files = named_model(name, self.revision if name == self.name else None).files
        return replace(self, name=name if files.revision else str(files.folder), revision=files.revision)

    def points(self, vectors: Singles) -> Floats:
        return np.asarray((vectors - self.mean) @ self.axes, np.float64)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the model, which a worker process loads for itself if it needs it."""
        return {name: value for name, value in vars(self).items() if name != "model"}


@dataclass(eq=False)
class SeenTexts:
    """What an encoding that is still learning keeps of each distinct text. Both lists are in base64."""

    bags: list[str]  # the hashes and weights of its terms
    vectors: list[str]  # its embedding in half precision, if there is a model
    fitted: int  # how many of the texts the encoding was last fitted to

    @cached_property
    def _known(self) -> set[str]:
        return set(self.bags)

    @cached_property
    def _waiting(self) -> deque[str]:
        """The texts that have been noticed but not yet added. They are only in memory."""
        return deque()

    @cached_property
    def _noticed(self) -> set[int]:
        return set()

    def notice(self, text: str) -> None:
        """Put a text aside for `add_waiting`. This is quick, and is safe from any thread."""
        if len(self._noticed) < 2 * ENOUGH_TEXTS and hash(text) not in self._noticed:
            self._noticed.add(hash(text))
            self._waiting.append(text[:MOST_LETTERS])

    def add_waiting(self, model: SentenceModel | None) -> None:
        self.add([self._waiting.popleft() for _ in range(len(self._waiting))], model)

    @property
    def is_full(self) -> bool:
        return len(self.bags) >= ENOUGH_TEXTS or len(self._noticed) >= 2 * ENOUGH_TEXTS

    def add(self, texts: Sequence[str], model: SentenceModel | None) -> None:
        for text, bag in zip(texts, bags_of(texts), strict=True):
            packed = base64.b64encode(bag.tobytes()).decode()
            if packed and packed not in self._known and len(self.bags) < ENOUGH_TEXTS:
                if model:
                    self.vectors.append(base64.b64encode(model(text).astype("<f2").tobytes()).decode())
                self._known.add(packed)
                self.bags.append(packed)

    def unpacked(self) -> tuple[list[Bag], Singles]:
        bags = [np.frombuffer(base64.b64decode(bag), BAG) for bag in self.bags]
        vectors = [np.frombuffer(base64.b64decode(vector), "<f2") for vector in self.vectors]
        return bags, np.array(vectors, np.float32)

    def check(self) -> None:
        bags, vectors = self.unpacked()
        require(len(vectors) in (0, len(bags)) and np.isfinite(vectors).all())
        require(all(np.isfinite(bag["weight"]).all() for bag in bags))


@dataclass(frozen=True)
class Text(ColumnEncoding):
    """The encoding of free text: a block for its words, any block for its embedding, and any flag for blanks.

    Each block has a total variance of 1, like one column of numbers. No text is kept as it was written.
    """

    embedding: Annotated[Embedding | None, Sizes()]
    words: WordSpace
    scale: Scale
    seen: SeenTexts | None  # None once it has stopped learning

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Self | LeftOut | None:
        if name not in requests.text:
            return None
        blank = cls.blank(name, bool(column.isna().any()))
        texts = _sample(blank.read(cell) for cell in column.dropna().unique())
        model = named_model(requests.embedding) if requests.embedding else None
        # Texts that differ only in case or punctuation are one text, so their words do not count as shared.
        bags = with_shared_terms(list({bag.tobytes(): bag for bag in bags_of(texts)}.values()))
        words = WordSpace.fit(bags, COMPONENTS)
        fitted = replace(blank, words=words, scale=Scale.fit(words.of_bags(bags)))
        if model and requests.embedding:
            embedded = with_progress(texts[:ENOUGH_TEXTS], f"Embedding a sample of {name}")
            vectors = np.array([model(text) for text in embedded], np.float32).reshape(-1, model.width)
            fitted = replace(fitted, embedding=Embedding.fit(requests.embedding, model, vectors))
        if requests.will_learn and len(texts) < ENOUGH_TEXTS:
            seen = SeenTexts([], [], len(bags))
            seen.add(texts, model)
            return fitted._widened(seen)
        return fitted if len(fitted.features) > fitted.flagged else LeftOut.UNSHARED_WORDS

    @classmethod
    def blank(cls, name: str, flagged: bool) -> Self:
        """Return an encoding that knows no word."""
        return cls(name, flagged, Notation(), None, WordSpace.fit([], 0), Scale(np.zeros(0), 1.0), None)

    def improved(self) -> Self:
        """Return an encoding that is refitted to all the texts that it has met, if enough are new, or else itself.

        The refitted features are turned to agree with the present ones as well as they can, so that what a model has
        learned from those stays nearly right.
        """
        seen = self.seen
        if seen is None:
            return self
        embedding = self.embedding
        seen.add_waiting(embedding.model if embedding else None)
        if len(seen.bags) < _REFIT_GROWTH * seen.fitted + 4 and not seen.is_full:
            return self
        bags, vectors = seen.unpacked()
        bags = with_shared_terms(bags)
        seen.fitted = len(bags)
        words = WordSpace.fit(bags, COMPONENTS)
        turn = _alignment(words.of_bags(bags), self.words.of_bags(bags), self.scale)
        words = WordSpace(words.terms, words.axes @ turn)
        if embedding:
            new = Embedding.fit(embedding.name, embedding.model, vectors)
            new = replace(
                new,
                axes=new.axes @ _alignment(new.points(vectors), embedding.points(vectors), embedding.scale),
            )
            embedding = replace(new, scale=Scale.fit(new.points(vectors)))
        has_enough = seen.is_full or sum(map(len, seen.bags)) > _MOST_SEEN_BYTES
        scale = Scale.fit(words.of_bags(bags))
        return replace(self, words=words, scale=scale, embedding=embedding, seen=None if has_enough else seen)

    def _widened(self, seen: SeenTexts) -> Self:
        """Return a copy that will learn, with blocks of full width. The features that it cannot yet fill are 0."""

        def padded(values: Any) -> Any:
            return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, COMPONENTS - values.shape[-1])])

        def padded_scale(scale: Scale) -> Scale:
            return scale._replace(centre=padded(scale.centre))

        embedding = self.embedding
        if embedding:
            embedding = replace(embedding, axes=padded(embedding.axes), scale=padded_scale(embedding.scale))
        words = WordSpace(self.words.terms, padded(self.words.axes))
        return replace(self, words=words, scale=padded_scale(self.scale), embedding=embedding, seen=seen)

    def check(self) -> None:
        require((self.words.terms[1:] > self.words.terms[:-1]).all())
        if self.seen:
            require(len(self.seen.vectors) == (len(self.seen.bags) if self.embedding else 0))

    @property
    def steps(self) -> list[str]:
        steps = ["text, by its words" + (f" and by {self.embedding.name}" if self.embedding else "")]
        if self.seen:
            steps.append(f"still improving, from {len(self.seen.bags):,} texts that it holds as hashes")
        return steps

    @property
    def summaries(self) -> list[str]:
        return ["Used as text" + (", with an embedding" if self.embedding else "")]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        name = self.column
        features = [Feature(f"{name}[{k + 1}]", name, Kind.TEXT) for k in range(len(self.scale.centre))]
        for k in range(self.embedding.axes.shape[1] if self.embedding else 0):
            features.append(Feature(f"{name}[embedding {k + 1}]", name, Kind.EMBEDDING))
        if self.flagged:
            features.append(Feature(f"{name}=(missing)", name, Kind.FLAG))
        return tuple(features)

    def read(self, value: Any) -> str:
        """Return one value as text, or "" if it is missing. A list, as of tags, is joined by spaces."""
        if isinstance(value, str):
            text = value.strip()
            return "" if text in self.notation.codes or text in MISSING else text
        if isinstance(value, list | tuple | np.ndarray):
            return " ".join(map(self.read, value)).strip()
        if is_blank(value):
            return ""
        if not isinstance(value, int | float | np.number):
            raise InputError(f"a {type(value).__name__} is not text.")
        return str(value).removesuffix(".0")

    def encode_one(self, value: Any, out: Floats) -> None:
        text = self.read(value)
        if not text:
            if self.flagged:
                out[-1] = 1
            return
        if self.seen:
            self.seen.notice(text)
        k = len(self.scale.centre)
        out[:k] = self.scale(self.words(text))
        if embedding := self.embedding:
            out[k : k + embedding.axes.shape[1]] = embedding.scale(embedding.points(embedding.model(text)))

    def _distinct(self, column: pd.Series) -> tuple[Ints, list[str]]:
        """Return each row's index among the column's distinct texts, and those. The last is "", for blanks."""
        from cbandit.tables.outcomes import read_distinct

        places, texts = read_distinct(column, self.read)
        return places, [*texts, ""]

    def encode_many(self, column: pd.Series, out: Floats) -> None:
        places, texts = self._distinct(column)
        features = np.zeros((len(texts), out.shape[1]))
        for row, text in enumerate(with_progress(texts[:-1], f"Encoding the texts of {self.column}")):
            self.encode_one(text, features[row])
        self.encode_one("", features[-1])
        out[:] = features[places]

    def read_column(self, column: pd.Series) -> Ints:
        places, texts = self._distinct(column)
        # 24 bits of each checksum, which single precision holds exactly.
        return np.array([zlib.crc32(text.encode(errors="replace")) >> 8 for text in texts])[places]

    def tidied(self, column: pd.Series) -> pd.Series:
        import pandas as pd

        places, texts = self._distinct(column)
        if self.seen:  # so that it can improve before a batch is learned
            for text in filter(None, texts):
                self.seen.notice(text)
        cells = np.array([text or np.nan for text in texts], object)[places]
        return pd.Series(cells, column.index, object, column.name)

    def raw_value(self, value: Any) -> object:
        return self.read(value) or None

    def decode(self, features: Floats) -> list[Any]:
        return [None] * len(features)  # the features cannot be turned back into words

    def is_unfamiliar(self, value: Any) -> bool:
        return self.seen is None and bool(text := self.read(value)) and not self._knows(text)

    def _knows(self, text: str) -> bool:
        return not len(self.words.terms) or self.words.knows_any_word(text)

    def unfamiliar(self, column: pd.Series) -> Bools:
        places, texts = self._distinct(column)
        return np.array(list(map(self.is_unfamiliar, texts)))[places]

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "no known word", "other words, or another language"


def _sample(texts: Iterable[str]) -> list[str]:
    """Return the distinct texts, or a sample within the limits of a fit. Their order in the table does not matter."""
    shuffled = sorted(set(texts) - {""}, key=lambda text: (zlib.crc32(text.encode(errors="replace")), text))
    letters = accumulate(min(len(text), MOST_LETTERS) for text in shuffled[:_MOST_TEXTS])
    return shuffled[: len(list(takewhile(lambda total: total <= _MOST_FITTED_LETTERS, letters)))]


def _unit(points: Floats) -> Floats:
    return np.asarray(points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300))


def _alignment(new: Floats, old: Floats, old_scale: Scale) -> Singles:
    """Return the (k, COMPONENTS) rotation that best takes texts' new points to their old features (Procrustes)."""
    if not new.shape[1]:
        return np.zeros((0, COMPONENTS), np.float32)
    directions = _unit(new)
    targets = np.array([old_scale(point) for point in old])
    left, _, right = np.linalg.svd((directions - directions.mean(axis=0)).T @ targets, full_matrices=False)
    return np.asarray(left @ right, np.float32)
