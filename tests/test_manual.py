"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import steadyhand
from steadyhand.cli.main import steadyhand as cli
from steadyhand.plants.describe import KEYS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LONG_JOBS = re.compile(r"steadyhand\.(train|sweep|reproduce|train_agent)\(")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    steadyhand.train("peg-touch", folder / "runs" / "peg", steps=1, progress=False)
    steadyhand.export(folder / "runs" / "peg", folder / "models", "onnx")
    for name in ("pretrained", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, workplace, monkeypatch):
    """Those that train at length are only compiled: shorter runs of each have their own tests."""
    monkeypatch.chdir(workplace)
    names = {}
    for block in blocks(page, "python"):
        code = compile(block, page.name, "exec")
        if not LONG_JOBS.search(block):
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_exist_with_their_options(page):
    for line in "\n".join(blocks(page, "sh")).splitlines():
        if found := re.search(r"(?:^|\s)steadyhand ([a-z]+)( [^#]*)?", line):
            command = cli.commands[found[1]]
            known = {name for p in command.params for name in (*p.opts, *p.secondary_opts)}
            assert {word for word in shlex.split(found[2] or "") if word[:2] == "--"} <= known


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=f"{page.name}-{k}", marks=[pytest.mark.slow] * ("[rates]" in block))
        for page in PAGES
        for k, block in enumerate(blocks(page, "toml"))
    ],
)
def test_plant_files_are_certified(block, tmp_path):
    (tmp_path / "plant.toml").write_text(block)
    assert steadyhand.certify(tmp_path / "plant.toml").rate < 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_design_is_printed_as_its_page_shows(tmp_path):
    page = ROOT / "docs" / "design.md"
    (tmp_path / "plant.toml").write_text(blocks(page, "toml")[-1])
    assert blocks(page, "text")[0] in str(steadyhand.certify(tmp_path / "plant.toml"))


@pytest.mark.parametrize("name", ["architecture.md", "paper.md"])
def test_the_source_files_that_a_page_names_exist(name):
    package = ROOT / "src" / "steadyhand"
    paths = re.findall(r"`([\w/]+\.pyi?)`", (ROOT / "docs" / name).read_text())
    homes = (ROOT, package, package / "design")
    assert paths
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []


@pytest.mark.parametrize("path", ["docs/your-plant.md", "src/steadyhand/plants/template.toml"])
def test_every_key_of_a_plant_is_listed(path):
    listed = re.findall(r"(?:`|^# |^)\[?(\w+)(?:\]|`| =)", (ROOT / path).read_text(), re.MULTILINE)
    assert set(KEYS) <= set(listed)


def test_the_first_examples_report_opens_with_its_condition_of_contact(workplace):
    page = (workplace / "runs" / "peg" / "report.html").read_text()
    assert "for as long as the contact lasts" in page.split("The certificate")[0]


def test_the_api_page_lists_each_public_name_once():
    listed = re.findall(r"^::: steadyhand\.(\w+)", (ROOT / "docs" / "api.md").read_text(), re.M)
    assert sorted(listed) == dir(steadyhand)


def test_the_site_has_every_page():
    listed = re.findall(r"- (docs/.*\.md)", (ROOT / "mkdocs.yml").read_text())
    assert sorted(ROOT / path for path in listed) == PAGES[1:]
