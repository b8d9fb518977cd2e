import os

import pytest
import safetensors.torch
import torch
from pydantic import BaseModel

from layerproof.errors import StoreError
from layerproof.store import atomic_write, load_tensors, save_tensors


class Note(BaseModel):
    text: str


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "note.safetensors"
    save_tensors(path, "note", 1, Note(text="hello"), {"t": torch.arange(4.0)})
    return path


def test_round_trip(saved):
    record, tensors = load_tensors(saved, "note", 1, Note)
    assert (record.text, tensors["t"].tolist()) == ("hello", [0, 1, 2, 3])


def test_no_flipped_byte_or_cut_gives_other_content(saved):
    whole = saved.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(StoreError, match=r"note\.safetensors"):
                load_tensors(saved, "note", 1, Note)


def test_a_newer_file_and_a_foreign_file_are_refused(tmp_path):
    path = tmp_path / "file"
    save_tensors(path, "note", 2, Note(text=""), {})
    with pytest.raises(StoreError, match=r"version 2.*upgrade"):
        load_tensors(path, "note", 1, Note)
    safetensors.torch.save_file({"w": torch.ones(1)}, path)
    with pytest.raises(StoreError, match="not a note"):
        load_tensors(path, "note", 1, Note)


def test_a_full_disk_leaves_the_old_file_whole(saved, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space left"), atomic_write(saved) as file:
        file.write(b"new")
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_links_and_permissions_survive(saved):
    link = saved.with_name("link")
    link.symlink_to(saved)
    saved.chmod(0o600)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (saved.read_bytes(), saved.stat().st_mode & 0o777) == (b"new", 0o600)
