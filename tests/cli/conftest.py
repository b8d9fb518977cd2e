import csv
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from layerproof.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in a folder of its own, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        result = Result(stop.value.code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return invoke


@pytest.fixture
def scores():
    def read(path="scores.csv"):
        with Path(path).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read
