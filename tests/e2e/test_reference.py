"""The API reference is up to date, and explains every public name."""

import ast
import importlib
import re
import subprocess
import sys

import pytest

from support.guides import broken_links
from support.servers import ROOT

REFERENCE = ROOT / "docs/reference"
COMMAND = ".venv/bin/python scripts/make_reference.py"
INTERNAL_PACKAGES = ["transports/quotas"]


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    subprocess.run([sys.executable, ROOT / "scripts/make_reference.py", folder], check=True)
    return pages_in(folder)


def pages_in(folder):
    return {page.name: page.read_text(encoding="utf-8") for page in folder.iterdir()}


def sections(pages, level):
    """Yield the name and the text under each heading of this level, up to the next heading."""
    for text in pages.values():
        yield from re.findall(rf"^{level} `(.+?)`\n(.*?)(?=^##|\Z)", text, re.DOTALL | re.MULTILINE)


def is_explained(section):
    generated = r"```.*?```|^(`from |`\*\*|See \[)[^\n]*"
    return bool(re.sub(generated, "", section, flags=re.DOTALL | re.MULTILINE).strip())


def load(module, name):
    return getattr(importlib.import_module(module), name)


def exported_names():
    for top in ("core", "transports", "adapters", "composition"):
        for file in (ROOT / top).rglob("__init__.py"):
            folder = file.parent.relative_to(ROOT).as_posix()
            if folder not in INTERNAL_PACKAGES and "__all__" in file.read_text(encoding="utf-8"):
                package = f"manywire.{folder.replace('/', '.')}"
                yield from ((package, name) for name in load(package, "__all__"))


def imported_names():
    examples = [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*/*.py")]
    sources = [example.read_text(encoding="utf-8") for example in examples]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")]:
        text = page.read_text(encoding="utf-8")
        sources += re.findall(r"^```python[^\n]*\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    for source in sources:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("manywire."):
                yield from ((node.module, alias.name) for alias in node.names)


def test_the_committed_pages_are_what_the_script_writes(fresh):
    committed = pages_in(REFERENCE)
    stale = sorted(name for name in fresh | committed if fresh.get(name) != committed.get(name))
    assert not stale, f"docs/reference is out of date. Run: {COMMAND}"


@pytest.mark.parametrize("find_names", [exported_names, imported_names])
def test_each_public_name_is_there_with_a_docstring(fresh, find_names):
    explained = [
        (name, load(found[1], name))
        for name, section in sections(fresh, "##")
        if (found := re.search(r"^`from (\S+) import", section, re.MULTILINE))
        and is_explained(section)
    ]
    names = set(find_names())
    assert ("manywire.composition", "Runtime") in names
    assert [path for path in sorted(names) if (path[1], load(*path)) not in explained] == []


def test_each_method_has_a_docstring(fresh):
    methods = list(sections(fresh, "###"))
    assert {"Orchestrator.usage", "Context.once", "Files.read", "Client.ask"} <= {*dict(methods)}
    assert [name for name, section in methods if not is_explained(section)] == []


def test_links_lead_to_a_file_and_a_heading():
    assert [link for page in REFERENCE.iterdir() for link in broken_links(page)] == []
