"""A folder of images: a subfolder for each class, or no subfolders and no labels."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from layerproof.data._dataset import Dataset, Encoded
from layerproof.data._decode import Source
from layerproof.data._labels import Label
from layerproof.errors import DataError

# HEIC is listed so that such a photo becomes an unreadable row and does not go missing.
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"),
)
STRAY_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class ImageFolder(Dataset):
    def __init__(self, root: Path, name: str) -> None:
        self.name, self._root = name, root
        loose, self._classes = _entries(root)
        self.rows = sum(1 for _ in _walk(root, ordered=False))
        if not self.rows:
            raise DataError("there are no image files in this folder")
        self._labelled = self.rows > len(loose)

    def _read(self, size: int) -> Iterator[Encoded]:
        paths = _walk(self._root, ordered=True)
        while chunk := list(islice(paths, size)):
            labels: list[Label] = [path.split("/")[0] if "/" in path else None for path in chunk]
            # A name that is not valid text could not be written to a file of results.
            ids = [os.fsencode(path).decode(errors="backslashreplace") for path in chunk]
            sources: list[Source] = [f"{self._root}/{path}" for path in chunk]
            yield Encoded(sources, labels if self._labelled else None, ids)

    def _labels(self) -> Iterable[Label]:
        return self._classes if self._labelled else ()


def image_files(root: Path) -> Iterator[Path]:
    return (root / path for path in _walk(root, ordered=True))


def _walk(folder: Path, *, ordered: bool, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The relative path of every image below `folder`. Links are followed, except in circles."""
    if (real := folder.resolve()) in above:
        return
    images, folders = _entries(folder)
    yield from sorted(images, key=_natural) if ordered else images
    for name in sorted(folders, key=_natural):
        for path in _walk(folder / name, ordered=ordered, above=(*above, real)):
            yield f"{name}/{path}"


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's images, and of its subfolders."""
    images, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in STRAY_FOLDERS:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(SUFFIXES):
                images.append(entry.name)
    return images, folders


def _natural(name: str) -> str:
    """A sort key that puts 2.png before 10.png."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold()) + "\0" + name
