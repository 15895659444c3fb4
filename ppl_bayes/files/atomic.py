"""Writes a file whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

type PathLike = str | os.PathLike[str]


def require_writable(paths: Sequence[Path | None], *, sparing: Sequence[Path | None]) -> None:
    """Refuse, before any work is done, outputs that cannot be written or would replace an input."""
    taken = [path.resolve() for path in sparing if path]
    for path in filter(None, paths):
        if not path.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
        if path.is_dir() or path.resolve() in taken:
            raise ValueError(
                f"Cannot write {path}: it is a folder, or a file that this command also uses."
            )
        taken.append(path.resolve())


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a path to write to, which takes the place of ``path`` only if the block succeeds."""
    path = Path(path)
    require_writable([path], sparing=[])
    with TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        draft.replace(path)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
