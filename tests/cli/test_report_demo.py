import json
import tempfile
from pathlib import Path

from report.pages import Page


def test_without_a_folder_the_report_goes_to_a_new_one(run, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))
    monkeypatch.setattr("layerproof.demo._run.RULES_SECONDS", 2)
    report = Path(json.loads(run("demo --json").out)["report"])
    assert report.parent.parent == Path(tempfile.gettempdir())
    assert not list(Path().iterdir())
    page = Page(report.read_text("utf-8"))
    assert "at most 2% of accepted inputs are wrong" in page.conclusion
    assert "about the model" in page.conclusion
    assert len(page.find("svg", "chart")) == 4
    assert page.find("img")
