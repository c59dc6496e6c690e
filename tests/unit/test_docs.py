"""Keeps the links, paths and examples in the docs true."""

import re

import pytest
import tomli

from tests.support.paths import REPOSITORY as ROOT
from tests.support.recordings import MS, start
from tracer.analysis.common.scratch import Scratch
from tracer.analysis.diagnosis.job import Job
from tracer.store.database import Database
from tracer.store.reader import Reader

CONTRIBUTING = ROOT / "CONTRIBUTING.md"
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_names_every_page():
    named = set(re.findall(r"\]\(docs/([\w/-]+\.md)", prose(ROOT / "README.md")))
    assert named == {str(page.relative_to(ROOT / "docs")) for page in MANUAL}


@pytest.mark.parametrize("page", [CONTRIBUTING, *MANUAL], ids=lambda page: page.name)
def test_every_path_and_module_that_is_named_exists(page):
    paths = re.findall(r"`((?:api|docs|probes|scripts|tests|tracer)/[\w/.-]*)`", prose(page))
    examples = {"probes/NAME.py", "tracer/analysis/frameworks/NAME.py"}
    examples.add("tracer/analysis/diagnosis/slow_io.py")
    assert [path for path in set(paths) - examples if not (ROOT / path).exists()] == []
    for module in re.findall(r"`(tracer(?:\.\w+){2,})`", prose(page)):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists(), module


def test_the_layers_are_those_that_are_enforced():
    contracts = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    (layers,) = (each["layers"] for each in contracts["contracts"] if each["type"] == "layers")
    section = prose(CONTRIBUTING).partition("## Import layers")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*`) \| ", section, re.MULTILINE)
    assert [row.replace("`", "").replace(",", " |") for row in rows] == layers


def test_the_example_of_a_finding_works(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", CONTRIBUTING.read_text(), re.DOTALL)
    (source,) = (block for block in blocks if "def find" in block)
    exec(source, module := {})
    builder = start(tmp_path)
    builder.span("read", 0, 500 * MS, builder.line(3, "file.read()"), kind="io")
    with (
        Database() as database,
        Reader([builder.finish()], database) as reader,
        Scratch(reader) as scratch,
    ):
        (found,) = module["find"](Job(scratch))
    assert (found.kind, found.line, found.lost_ns) == ("slow-io", 3, 500 * MS)
