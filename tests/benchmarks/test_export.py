import shutil

import pytest

from benchmarks import export
from benchmarks.programs import PROGRAMS


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_all_three_systems_are_checked_and_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "TURNS", 1)
    assert set(export.measure(PROGRAMS["axpy"], "check", tmp_path)) == {"jit", "archive", "library"}
