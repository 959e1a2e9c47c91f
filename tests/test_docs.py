"""The examples and the code in the docs run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


def run(script, folder):
    result = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [*filter(code_of, PAGES)], ids=lambda path: path.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    run("page.py", tmp_path)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, tmp_path):
    run(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_between_pages_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
