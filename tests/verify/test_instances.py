import csv
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from interrupt import kill_when, lines_in
from verify.nets import TOY, write_onnx

from layerproof.errors import StoreError
from layerproof.verify import Query, _instances, verify_instances

QUERY = """(declare-const X_0 Real) (declare-const X_1 Real)
(declare-const Y_0 Real) (declare-const Y_1 Real)
(assert (and (<= 0 X_0 1) (<= 0 X_1 1) (>= Y_0 {})))
"""
EXPECTED = [["'=toy.onnx", f"{at}.vnnlib", "unsat" if at % 2 else "sat"] for at in range(6)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx("=toy.onnx", TOY)
    for at in range(6):
        Path(f"{at}.vnnlib").write_text(QUERY.format(9 if at % 2 else 0.1))
    Path("i.csv").write_text("".join(f"=toy.onnx,{at}.vnnlib,600\n" for at in range(6)))


def written():
    return [row[:3] for row in csv.reader(Path("o.csv").read_text().splitlines())][1:]


def decided(stop_at=None, **options):
    """The lines that a run decides itself."""
    lines = []

    def note(outcome, done, total):
        lines.append(outcome.line)
        if done == stop_at:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        verify_instances("i.csv", "o.csv", progress=note, **options)
    return sorted(lines)


def test_workers_give_the_same_rows_though_one_is_killed(elsewhere, monkeypatch, tmp_path):
    runner, flag = _instances._Runner, tmp_path / "killed"

    def mortal(folder, settings):
        assert settings.device == "cpu"

        def run(row):
            if row.line == 3 and not flag.exists():
                flag.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return runner(folder, settings)(row)

        return run

    monkeypatch.setattr(_instances, "_Runner", mortal)
    assert decided(**elsewhere) == [1, 2, 3, 4, 5, 6]
    assert flag.exists()
    assert written() == EXPECTED


@pytest.mark.skipif(sys.platform == "win32", reason="it holds the command up with a named pipe")
def test_a_killed_command_carries_on(monkeypatch):
    pipe, journal = Path("2.vnnlib"), Path(".o.csv.resume")
    pipe.unlink()
    os.mkfifo(pipe)
    command = "verify --instances i.csv -o o.csv --workers 2"
    kill_when(lambda: lines_in(journal) == lines_in(Path("o.csv")) == 6, *command.split())
    journal.write_bytes(journal.read_bytes()[:-5])
    Path("o.csv").write_bytes(Path("o.csv").read_bytes()[:-5])
    load, parsed = Query.load, Query.load("0.vnnlib")
    monkeypatch.setattr(Query, "load", lambda path: parsed if path == pipe else load(path))
    assert decided() == [3, 6]
    assert written() == EXPECTED
    assert not journal.exists()


@pytest.mark.parametrize("change", ["nothing", "query", "weights", "rows", "timeout", "seed"])
def test_only_the_same_work_is_resumed(change):
    model = onnx.load("=toy.onnx")
    onnx.save(model, "=toy.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert decided(stop_at=2) == [1, 2]
    if change == "query":
        Path("0.vnnlib").write_text(QUERY.format(0.25))
    elif change == "weights":
        Path("w").write_bytes(Path("w").read_bytes() + b" ")
    elif change == "rows":
        Path("i.csv").write_text(Path("i.csv").read_text().replace("600", "500"))
    options = {change: 100} if change in ("timeout", "seed") else {}
    assert decided(**options) == list(range(3 if change == "nothing" else 1, 7))
    assert written() == EXPECTED
    assert len(decided(**options)) == 6


def test_a_second_run_on_the_same_output_is_refused():
    def meddle(*_):
        with pytest.raises(StoreError, match="another run"):
            verify_instances("i.csv", "o.csv")

    verify_instances("i.csv", "o.csv", progress=meddle)
    assert written() == EXPECTED
