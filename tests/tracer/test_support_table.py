"""docs/support.md is what its generator writes."""

from tools import support_table


def test_the_page_is_current():
    written = support_table.PAGE.read_text(encoding="utf-8")
    assert written == support_table.page(), "run python tools/support_table.py"
