import re
import shlex
import shutil
from pathlib import Path

import pytest
import write_reference
from typer.testing import CliRunner

from ppl_bayes.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_current_and_describes_every_member():
    page = write_reference.page()
    assert page == write_reference.PAGE.read_text(encoding="utf-8"), "Run `make reference`."
    assert not re.findall(r"^- `.*`: $", page, re.MULTILINE)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8") for page in PAGES[1:])


@pytest.mark.parametrize("name", ["README.md", "docs/tables.md", "docs/trees.md"])
def test_the_commands_on_a_page_work_in_order(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    lines = re.findall(r"^ppl-bayes (.*)", (ROOT / name).read_text(encoding="utf-8"), re.MULTILINE)
    assert lines
    for line in lines:
        result = CliRunner().invoke(app, shlex.split(line, comments=True), catch_exceptions=False)
        assert result.exit_code == ("exit status 1" in line), (line, result.output)
