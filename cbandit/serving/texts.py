"""Looks after a policy's encodings of free text: improves them, strips them for freezing, and finds their model."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cbandit.core.errors import InputError
from cbandit.serving.definition import Definition
from cbandit.tables.encoding.text import Text

EmbeddingPlace = str | os.PathLike[str] | Literal[False] | None
"""The argument `embedding` of `Policy.load`."""


def _texts(definition: Definition) -> tuple[Text, ...]:
    return definition.encoder.texts + (definition.items.encoder.texts if definition.items else ())


def _with_texts(definition: Definition, change: Callable[[Text], Text]) -> Definition:
    """Make a change to the encoding of each text, in the context and in the items. Returns itself if none changes."""
    encoder = definition.encoder.with_texts(change)
    items = definition.items
    if items and (item_encoder := items.encoder.with_texts(change)) is not items.encoder:
        items = replace(items, encoder=item_encoder)
    if encoder is definition.encoder and items is definition.items:
        return definition
    first = definition.first_encoder
    if first:
        changed = {text.column: text for text in encoder.texts}
        first = first.with_texts(lambda text: changed[text.column])
    return replace(definition, encoder=encoder, first_encoder=first, items=items)


def with_improved_texts(definition: Definition) -> Definition:
    """Refit each encoding that is still learning and has met enough new texts. Returns itself if none has."""
    return _with_texts(definition, Text.improved) if _texts(definition) else definition


def without_seen_texts(definition: Definition) -> Definition:
    """Drop what the encodings keep of each text in order to improve."""
    return _with_texts(definition, lambda text: replace(text, seen=None))


def with_embedding_loaded(definition: Definition, given: EmbeddingPlace, folder: Path | None) -> Definition:
    """Load the policy's embedding model, so that a missing or changed one is refused now and not at some later call.

    It is taken from where the user has `given`, or else from where it was. A model that was in a folder is also looked
    for in the policy's own `folder`.
    """

    def loaded(text: Text) -> Text:
        if (embedding := text.embedding) is None:
            return text
        beside = folder and folder / Path(embedding.name).name
        if given:
            embedding = embedding.found_at(os.fspath(given))
        elif embedding.revision is None and beside and beside.is_dir() and not Path(embedding.name).is_dir():
            embedding = embedding.found_at(str(beside))
        embedding.model  # noqa: B018
        return replace(text, embedding=embedding)

    if given and not any(text.embedding for text in _texts(definition)):
        raise InputError("embedding: this policy uses no embedding model. Leave it out.")
    return definition if given is False else _with_texts(definition, loaded)
