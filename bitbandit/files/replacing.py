"""Writing a file so that an earlier one stays whole until the new one is."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bitbandit_protocol.errors import Invalid


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
