"""The settings, shared by tables and logs, that say which columns hold free text and how to embed it."""

from pathlib import Path

from pydantic import ValidationInfo, field_validator

from cbandit.core.settings import OneOrMore, Spec, beside_config


class TextSettings(Spec):
    text: OneOrMore[str] = ()
    """Columns of free text to use, of the context or of the items. Other free text is left out."""
    embedding: str | None = None
    """A sentence-embedding model for that text: its name on Hugging Face, or a folder. It needs the extra `text`."""

    @field_validator("embedding", mode="before")
    @classmethod
    def _folder_or_name(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str | Path) or not str(given).strip():
            return given
        folder = beside_config(Path(given), info)
        return str(folder) if folder.is_dir() else str(given)
