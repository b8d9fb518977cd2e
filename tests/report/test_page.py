import pytest
from report.pages import Page

from layerproof.errors import StoreError
from layerproof.report import graphs_page, write_page
from layerproof.report._words import at_least, at_most, percent


def test_controls_and_broken_text_are_shown_as_escapes(tmp_path):
    write_page(tmp_path / "page.html", graphs_page([], "a\0\x1b\u202e\udc80é"))
    assert r"a\x00\x1b\u202e\udc80é" in Page((tmp_path / "page.html").read_text("utf-8")).text


def test_a_page_that_cannot_be_written(tmp_path):
    with pytest.raises(StoreError, match="cannot be written"):
        write_page(tmp_path / "absent" / "page.html", "")


def test_rounding_never_overstates():
    shares = (0, 1e-7, 0.004, 0.5, 0.9996, 0.999999, 1)
    assert list(map(percent, shares)) == [
        "0%", "<0.01%", "0.40%", "50.0%", "99.96%", ">99.99%", "100%"
    ]  # fmt: skip
    assert (at_least(0.99999), at_least(0.57), at_most(0.02001)) == ("99.9%", "57%", "2.1%")
