"""The examples in the README and the docs run: each page's in order, against a real server.

Every `python` block is run, and every `sh` block that starts with "# Try it".
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.readme import EXAMPLE
from tests.support.programs import need

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [
    pytest.param(page, id=page.name, marks=() if page.parent == ROOT else pytest.mark.long)
    for page in PAGES
    if EXAMPLE.search(page.read_text())
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples_run(page, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("ILSTD_SERVER", server.address)
    names = {}
    for language, code in EXAMPLE.findall(
        page.read_text().replace("127.0.0.1:50051", server.address)
    ):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        if "grpcurl" in code:
            need("grpcurl")
        done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#\s]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
