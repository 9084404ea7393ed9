"""The manual's examples run, its commands compose, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from densefeed.config.compose import compose

REPOSITORY = Path(__file__).parent.parent
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


def having(pattern):
    found = {page: re.findall(pattern, page.read_text("utf-8"), re.M | re.S) for page in PAGES}
    return [pytest.param(page, parts, id=page.name) for page, parts in found.items() if parts]


@pytest.mark.parametrize(("page", "blocks"), having(r"^```python\n(.*?)^```"))
def test_a_pages_python_runs(page, blocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks), "utf-8")
    assert runpy.run_path("page.py", run_name="__main__")


@pytest.mark.parametrize(("page", "lines"), having(r"^python run\.py((?:\\\n|[^\n])*)"))
def test_a_pages_commands_compose(page, lines):
    for line in lines:
        words = shlex.split(line.replace("\\\n", " ").partition(" --")[0], comments=True)
        if "-m" in words:  # its first job
            words = [re.sub(r"(=(\[.*?\]|[^,\[{]*)),.*", r"\1", w) for w in words if w != "-m"]
        assert compose(words)["dataset"]["_target_"]


@pytest.mark.parametrize(("page", "links"), having(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)"))
def test_a_pages_links_lead_somewhere(page, links):
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_plain_example_learns(capsys):
    runpy.run_path(REPOSITORY / "docs/examples/plain.py")
    assert float(capsys.readouterr().out.split()[-1]) > 0.4


@pytest.mark.slow
def test_the_hydra_app_runs_with_its_own_folders(start, finish, tmp_path):
    words = ("conf/aug@data.aug=basic", "+data.aug.noise._target_=transforms.add_noise")
    app = start("docs/examples/hydra_app/train.py", *words, f"hydra.run.dir={tmp_path}")
    assert "['hflip', 'vflip', 'noise']" in finish(app)


@pytest.mark.slow
def test_the_tutorial_leads_to_a_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (REPOSITORY / "docs/tutorial.md").read_text("utf-8")
    exec(re.search(r"^```python\n(.*?)^```", text, re.M | re.S)[1], {})
    for line in re.findall(r"^densefeed((?:\\\n|[^\n])*)", text, re.M):
        words = shlex.split(line.replace("\\\n", " ").replace("seed=0,1", "seed=0"))
        if "command=fit" in words:
            words.insert(-1, "trainer.max_steps=1")
        outcome = cli(*words, folder=tmp_path / words[-1].partition("=")[2])
        assert outcome.error is None
    table = (outcome.folder / "test_table.md").read_text()
    variants = re.findall(r"^\| (without=\w+)", text, re.M)
    assert variants and re.findall(r"^\| (without=\w+)", table, re.M) == variants
