"""The examples and the code in the docs run as they stand."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import dasksub

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


def run(script, monkeypatch):
    """Workers import the main script again, so one that starts them needs a process of its own."""
    if re.search(r"Client\(|Cluster\(|_client\(", Path(script).read_text()):
        result = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    else:
        monkeypatch.setattr(sys, "argv", [str(script)])
        runpy.run_path(str(script), run_name="__main__")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda path: path.name)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    (tmp_path / "page.py").write_text(code_of(page))
    run("page.py", monkeypatch)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, monkeypatch):
    run(script, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_between_pages_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_listed():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text())
    assert set(dasksub.__all__) <= set(listed)
