"""Bytes to text."""

import codecs
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_path

from naep_pipeline._core.errors import InputError

_USUAL = ["ascii", "utf_8", "utf_16", "cp1252"]  # the library prefers plausible UTF-8 only once it has tried ASCII


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Open with any line ends. Without `encoding`, in the usual one that gives plausible text."""
    if encoding is None:
        found = from_path(path, cp_isolation=_USUAL, preemptive_behaviour=False).best()
        if found is None:
            raise InputError(
                f"{path.name} does not read as UTF-8, UTF-16 or Western Windows text. Save it as UTF-8, or name its "
                'encoding, as in encoding = "cp1251" for Cyrillic or encoding = "cp1252" for Western accents.'
            )
        encoding = found.encoding
    return path.open(encoding="utf_8_sig" if encoding in ("ascii", "utf_8") else encoding)


def encoding_of(text: TextIO) -> str:
    """The usual name of what a file is being read as."""
    return codecs.lookup(text.encoding).name.removesuffix("-sig")
