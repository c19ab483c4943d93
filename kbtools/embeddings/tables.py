"""Tables with a vector for each concept, which an edit of the graph changes without copying them."""

import shutil
from pathlib import Path

import numpy as np

from kbtools.files.arrays import mmap_array, write_array

NEW = -1  # in an array of earlier ids: a concept that the graph did not have


class EditedTable:
    """The vectors of an edited graph. It is indexed by concept id, like an array [concepts, D].

    Attributes:
        base: The vectors from before any edit, in the order that the concepts had then.
        added: The vectors of the concepts that edits brought.
        rows: For each concept, its row in `base` or, counting on from there, in `added`.
    """

    def __init__(self, base: np.ndarray, added: np.ndarray, rows: np.ndarray) -> None:
        self.base = base
        self.added = added
        self.rows = rows
        self.shape = (len(rows), base.shape[1])
        self.dtype = base.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, ids: int | slice | list[int] | np.ndarray) -> np.ndarray:
        rows = np.asarray(self.rows[ids])
        is_added = rows >= len(self.base)
        vectors = self.base.take(np.where(is_added, 0, rows), axis=0)
        vectors[is_added] = self.added[rows[is_added] - len(self.base)]
        return vectors

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


Table = np.ndarray | EditedTable


def open_table(path: Path) -> Table:
    """Memory-map the table NAME.npy, or the files NAME.base.npy, NAME.added.npy and NAME.rows.npy that replace it."""
    if path.exists():
        return mmap_array(path)
    return EditedTable(*(mmap_array(path.with_suffix(f".{part}.npy")) for part in ("base", "added", "rows")))


def base_file(path: Path) -> Path:
    """Return the file that holds a table's vectors from before any edit."""
    return path if path.exists() else path.with_suffix(".base.npy")


def write_edited_table(source: Path, target: Path, earlier_ids: np.ndarray, new_vectors: np.ndarray) -> None:
    """Write the table of an edited graph.

    Args:
        source: The table before the edit, as for `open_table`.
        target: The new table's name.
        earlier_ids: For each concept, its id before the edit, or `NEW`.
        new_vectors: The vectors of the new concepts, in id order.
    """
    table = open_table(source)
    if not isinstance(table, EditedTable):
        table = EditedTable(table, table[:0], np.arange(len(table)))
    is_new = earlier_ids == NEW
    rows = table.rows[earlier_ids]
    rows[is_new] = len(table.base) + len(table.added) + np.arange(len(new_vectors))
    # Only the added vectors that are still in use are kept, in id order.
    is_added = rows >= len(table.base)
    added = np.concatenate([table.added, new_vectors])[rows[is_added] - len(table.base)]
    rows[is_added] = len(table.base) + np.arange(len(added))
    share_file(base_file(source), target.with_suffix(".base.npy"))
    write_array(target.with_suffix(".added.npy"), added, table.dtype)
    write_array(target.with_suffix(".rows.npy"), rows, np.int32)


def share_file(source: Path, target: Path) -> None:
    """Give an immutable file a second name, or copy it where the file system has no hard links."""
    target.parent.mkdir(exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)
