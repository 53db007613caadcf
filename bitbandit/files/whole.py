"""Reading a user's file, with a clear refusal if it cannot be read."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from bitbandit_protocol.errors import Invalid


@dataclass(frozen=True)
class File:
    """Read once and whole, since a pipe cannot be read again."""

    name: str
    data: bytes

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        try:
            if os.fspath(path) == "-":
                return cls("standard input", sys.stdin.buffer.read())
            return cls(os.fspath(path), Path(path).read_bytes())
        except OSError as error:
            raise Invalid(f"{path}: {error.strerror}") from None
