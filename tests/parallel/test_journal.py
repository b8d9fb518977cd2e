import os
from contextlib import suppress

import pytest

from layerproof.errors import DataError, StoreError
from layerproof.parallel import open_journal, run_jobs, stamp

ENTRIES = [[0, "a\nb"], [1, "\udcff é"], [2, {"": 3}]]


def interrupted(output, work, entries=()):
    """What the run found."""
    with suppress(KeyboardInterrupt), open_journal(output, work) as journal:
        found = list(journal)
        for entry in entries:
            journal.add(entry)
        raise KeyboardInterrupt
    return found


def test_a_file_cut_at_any_byte_keeps_its_whole_entries(tmp_path):
    output, file = tmp_path / "out", tmp_path / ".out.resume"
    interrupted(output, "work", ENTRIES)
    content = file.read_bytes()
    for end in range(len(content) + 1):
        file.write_bytes(content[:end])
        whole = ENTRIES[: max(content[:end].count(b"\n") - 1, 0)]
        assert interrupted(output, "work", ["next"]) == whole
        assert interrupted(output, "work") == [*whole, "next"]
    file.write_bytes(content.replace(b"[1,", b"[7,"))
    assert interrupted(output, "work") == ENTRIES[:1]


@pytest.mark.parametrize("name", ["out", "o" * 255])
def test_other_work_and_finished_work_start_afresh(tmp_path, name):
    interrupted(output := tmp_path / name, "work", ENTRIES)
    assert interrupted(output, "other work", ENTRIES) == []
    with open_journal(output, "other work") as journal:
        assert list(journal) == ENTRIES
    assert not list(tmp_path.iterdir())


def test_bad_data_leaves_nothing(tmp_path):
    with suppress(DataError), open_journal(tmp_path / "out", "work") as journal:
        journal.add(1)
        raise DataError
    assert not list(tmp_path.iterdir())


def test_a_second_run_is_refused_and_harms_nothing(tmp_path):
    with open_journal(tmp_path / "out", "work") as journal:
        journal.add(1)
        list(run_jobs(abs, [1], 1))
        with pytest.raises(StoreError, match="another run"):
            interrupted(tmp_path / "out", "other work")
        assert list(journal) == [1]


def test_a_stamp_sees_a_file_replaced_by_one_of_the_same_size_and_time(tmp_path):
    (file := tmp_path / "a").write_text("1")
    (other := tmp_path / "b").write_text("2")
    before = stamp([file])
    assert stamp([file]) == before
    os.utime(other, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
    other.replace(file)
    assert stamp([file]) != before
