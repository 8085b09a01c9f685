"""Write docs/reference from the docstrings: .venv/bin/python scripts/make_reference.py [FOLDER]

It lists what the public modules export, what the manual and the examples import, and the classes
and type aliases that users meet through those.
"""

import importlib
import inspect
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
IMPORT = re.compile(r"^ *from manywire\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)

PUBLIC_MODULES = [
    *["composition", "core", "core.chats.contract", "adapters.frameworks", "adapters.mcp"],
    *["adapters.models", "adapters.models.chat_completions", "adapters.models.pydantic_ai"],
    *["adapters.models.responses", "adapters.stores", "transports.client", "transports.ipc"],
    *["transports.sse", "transports.websocket"],
]
NAMED_IN_PROSE = [
    "adapters.files.s3.S3Files",
    *(f"core.chats.commands.{name}" for name in ("Append", "Edit", "Post", "Regenerate")),
    *(f"core.chats.commands.{name}" for name in ("Answer", "Continue")),
]
BASE_CLASSES = [
    "adapters.models.http_model.HTTPModel",
    "core.protocol.content.Content",
    "core.protocol.records.Record",
]
HANDED_OUT = [
    *["core.runs.orchestrator.Orchestrator", "core.runs.started.StartedRun"],
    *["core.runs.submit.Submission", "core.chats.file_store.StoredFile"],
    *["core.Context", "core.StageContext", "core.delivery.drive.ChunkStream"],
    *["core.engine.files.Files", "core.engine.files.FileInfo", "core.engine.resources.Resources"],
    *["core.agents.functions.FunctionTool", "core.agents.model.ToolSpec"],
    *["core.protocol.messages.Approval", "transports.sse.exchange.Exchange"],
    *["transports.client.Client", "transports.client.Answer", "transports.client.Room"],
]
"""Classes whose objects users are given. Their constructors are left out."""
FOR_THE_ENGINE = {
    "Context": ["begin_model_call", "branch", "raise_if_stopped", "working"],
    "ChunkStream": ["write", "write_transient"],
    "Credentials": ["with_frame"],
    "S3Files": ["read_content", "remove_contents", "write_content"],
    "SendRequest": ["command_for", "message_ids", "packed_body"],
    "Server": ["on_tick", "shutdown", "startup"],
    "Submission": ["submit"],
}
"""Members that only manywire itself calls."""

FIRST = [
    *["Runtime", "Orchestrator", "Context", "Agent", "tool", "Message", "ManywireError"],
    *["connect", "spawn", "Client"],
]
"""These open their pages. The rest follow by name, with type aliases last."""
PAGES = {
    "runtime": ("The runtime and its chats", "composition core.chats core.runs core.engine.limits"),
    "handlers": ("Handlers and the context", "core.engine core.delivery.drive"),
    "agents": ("Agents, tools and models", "core.agents"),
    "messages": ("Messages and chunks", "core.protocol"),
    "errors": ("Errors", "core.protocol.errors"),
    "adapters": ("Models, MCP, frameworks and stores", "adapters"),
    "client": ("The Python client", "transports.client"),
    "extending": (
        "A transport, store or bus of your own",
        "transports core.delivery core.chats.store core.chats.bus core.chats.contract",
    ),
}
"""Each page's title and modules. A name goes to the page with the closest match."""
INTRODUCTION = """\
Signatures, defaults and contracts. [The manual](../../README.md#manual) has the examples.
`runtime.chats` is an [`Orchestrator`](runtime.md#orchestrator), and a handler's `ctx` is a
[`Context`](handlers.md#context).

A class that lists fields and no `__init__` takes them as its arguments, by keyword alone after
`KW_ONLY`. A name that has no import line is met only in signatures."""
NOTICE = "<!-- scripts/make_reference.py writes this page from the docstrings. -->"


@dataclass
class Entry:
    """A name in the reference. `module` is where to import it from, if users do."""

    target: griffe.Object
    module: str | None = None

    @property
    def order(self) -> tuple[int, bool, str]:
        name = self.target.name
        return [*FIRST, name].index(name), self.target.is_attribute, name.lower()

    @property
    def page(self) -> str:
        path = self.target.path.removeprefix("manywire.") + "."
        matches = [
            (len(prefix), page)
            for page, (_, prefixes) in PAGES.items()
            for prefix in prefixes.split()
            if path.startswith(f"{prefix}.")
        ]
        return max(matches)[1]

    @property
    def link(self) -> str:
        return f"[`{self.target.name}`]({self.page}.md#{self.target.name.lower()})"


class Reference:
    """The entries, by the path at which each is defined."""

    def __init__(self, package: griffe.Module) -> None:
        self.package = package
        self.entries: dict[str, Entry] = {}
        self.handed_out = {resolve(package[path]).path for path in HANDED_OUT}
        exported = [f"{m}.{name}" for m in PUBLIC_MODULES for name in package[m].exports]
        for path in [*exported, *imported_by_users(), *NAMED_IN_PROSE]:
            self.add(package[path], f"manywire.{path.rpartition('.')[0]}")
        for path in [*BASE_CLASSES, *HANDED_OUT]:
            self.add(package[path])
        # The list grows on the way, since an alias may be made of other aliases.
        for entry in (entries := list(self.entries.values())):
            for target in self.mentioned_by(entry.target):
                if is_type_alias(target) and target.path not in self.entries:
                    entries.append(self.add(target))

    def add(self, member: griffe.Object | griffe.Alias, module: str | None = None) -> Entry:
        target = resolve(member)
        return self.entries.setdefault(target.path, Entry(target, module))

    def pages(self) -> Iterator[tuple[str, str]]:
        index = [NOTICE, "# API reference", INTRODUCTION]
        ordered = sorted(self.entries.values(), key=lambda entry: entry.order)
        for page, (title, _) in PAGES.items():
            entries = [entry for entry in ordered if entry.page == page]
            links = " ·\n".join(entry.link for entry in entries)
            index += [f"## [{title}]({page}.md)", links]
            sections = [block for entry in entries for block in self.section(entry)]
            yield page, join([NOTICE, f"# {title}", links, *sections])
        yield "README", join(index)

    def section(self, entry: Entry) -> Iterator[str]:
        target = entry.target
        yield f"## `{target.name}`"
        if entry.module:
            yield f"`from {entry.module} import {target.name}`"
        if target.is_class:
            yield code(self.class_stub(target))
        elif not target.is_module:
            yield code(self.stub(target))
        yield text_of(target)
        if constructor := self.constructor(target):
            yield text_of(constructor)
            yield from self.keywords(constructor)
        yield from self.keywords(target)
        mentioned = {other.path for other in self.mentioned_by(target)} - {target.path}
        if links := sorted(self.entries[path].link for path in mentioned & self.entries.keys()):
            yield "See " + ", ".join(links) + "."
        for member in self.members(target):
            yield f"### `{target.name}.{member.name}`"
            yield from (code(self.stub(member)), text_of(member), *self.keywords(member))

    def class_stub(self, target: griffe.Class) -> str:
        foreign = [str(base) for base in target.bases if "manywire." not in base.canonical_path]
        bases = [base.name for base in self.listed_bases(target)] or foreign
        lines = [*self.fields_stub(target)]
        if "Refusal" in bases:
            lines = [f"{name} = {getattr(load(target), name)!r}" for name in ("status", "code")]
        if constructor := self.constructor(target):
            lines.append(self.stub(constructor))
        body = "\n".join(lines or ["..."]).replace("\n", "\n    ")
        return f"class {target.name}({''.join(bases[:1])}):\n    {body}"

    def fields_stub(self, target: griffe.Class) -> Iterator[str]:
        arguments = attrs_arguments(target)
        keywords = [name for name, one in arguments.items() if one.kind is one.KEYWORD_ONLY]
        for field in self.fields(target):
            if [field.name] == keywords[:1]:
                yield "_: KW_ONLY"
            stub, *docstring = self.field_stub(field)
            argument = arguments.get(field.name)
            is_computed = argument and argument.default is not argument.empty and " = " not in stub
            yield from (f"{stub} = ..." if is_computed else stub, *docstring)

    def fields(self, target: griffe.Class) -> list[griffe.Attribute]:
        """Return what an attrs class is made from, or else what the class's body sets."""
        if arguments := attrs_arguments(target):
            members = own_and_inherited(target)
            return [members[name] for name in arguments if name in members]
        members = target.members if self.listed_bases(target) else own_and_inherited(target)
        return [
            member
            for name, member in members.items()
            if member.is_attribute and name[0].islower() and member.source.strip().startswith(name)
        ]

    def field_stub(self, field: griffe.Attribute) -> Iterator[str]:
        yield self.stub(field)
        if field.docstring:
            yield f'"""{text_of(field)}"""'

    def stub(self, member: griffe.Object) -> str:
        if member.is_attribute:
            stub = member.name + (f": {member.annotation}" if member.annotation else "")
            is_set_in_method = member.labels == {"instance-attribute"}
            value = None if is_set_in_method else self.default(member.value)
            return f"{stub} = {value}" if value else stub
        parameters, is_starred = [], False
        for parameter in member.parameters:
            stars = {"var_positional": "*", "var_keyword": "**"}.get(parameter.kind.name, "")
            if parameter.kind.name == "keyword_only" and not is_starred:
                parameters.append("*")
            is_starred = is_starred or stars == "*" or parameter.kind.name == "keyword_only"
            annotation = f": {parameter.annotation}" if parameter.annotation else ""
            default = "" if stars else self.default(parameter.default)
            parameters.append(stars + parameter.name + annotation + (default and f" = {default}"))
        marks = [str(mark.value).rpartition(".")[2] for mark in member.decorators]
        head = "".join(f"@{mark}\n" for mark in marks if mark.endswith(("method", "manager")))
        head += "async def" if "async" in member.labels else "def"
        return f"{head} {member.name}({', '.join(parameters)}) -> {member.returns}: ..."

    def default(self, value: griffe.Expr | str | None) -> str:
        """Spell a default out, in place of an attrs field or the name of a constant."""
        if isinstance(value, griffe.ExprCall) and value.canonical_path == "attrs.field":
            given = {keyword.name: keyword.value for keyword in value.arguments}
            if "factory" in given:
                is_dict = re.match(r"dict|JsonObject", str(given["factory"]))
                return "{}" if is_dict else f"{given['factory']}()"
            return self.default(given.get("default"))
        if isinstance(value, griffe.ExprName) and (constant := self.find(value)):
            return self.default(constant.value) if constant.is_attribute else str(value)
        return str(value or "")

    def keywords(self, function: griffe.Object) -> Iterator[str]:
        """Describe `**options: Unpack[...]`."""
        if options := self.options(function):
            name = list(function.parameters)[-1].name
            yield f"`**{name}` takes these keywords, each of them optional:"
            yield code("\n".join(line for field in options for line in self.field_stub(field)))

    def options(self, function: griffe.Object) -> list[griffe.Attribute]:
        for parameter in function.parameters if function.is_function else ():
            if str(parameter.annotation).startswith("Unpack["):
                return self.fields(self.find(parameter.annotation.slice))
        return []

    def constructor(self, target: griffe.Object) -> griffe.Function | None:
        if not target.is_class or target.path in self.handed_out or attrs_arguments(target):
            return None
        found = own_and_inherited(target).get("__init__")
        return found if found and len(found.parameters) > 1 else None

    def members(self, target: griffe.Object) -> list[griffe.Object]:
        """Return the methods and properties, less those that a listed base class describes."""
        if target.is_module:
            return [f for f in target.functions.values() if not f.is_alias and f.name[0] != "_"]
        if not target.is_class or target.path.startswith("manywire.core.chats.contract."):
            return []
        bases = self.listed_bases(target)
        left_out = {name for base in target.mro() for name in base.members} if bases else set()
        left_out |= {field.name for field in self.fields(target)}
        left_out |= {*FOR_THE_ENGINE.get(target.name, ())}
        return [
            member
            for name, member in sorted(own_and_inherited(target).items())
            if (name == "__call__" and member.docstring)
            or (
                name[0] != "_"
                and name not in left_out
                and (member.docstring or member.is_function or "property" in member.labels)
            )
        ]

    def listed_bases(self, target: griffe.Class) -> list[griffe.Class]:
        return [base for base in target.mro() if base.path in self.entries]

    def mentioned_by(self, target: griffe.Object) -> Iterator[griffe.Object]:
        """Yield what of manywire's appears in the signatures of a section."""
        shown = [target, *self.members(target), *filter(None, [self.constructor(target)])]
        shown += [option for member in shown for option in self.options(member)]
        if target.is_class:
            shown += self.fields(target)
            yield from self.listed_bases(target)[:1]
        annotations = [target.value] if target.is_attribute else []
        for member in shown:
            if member.is_function:
                annotations += [member.returns, *(p.annotation for p in member.parameters)]
            elif member.is_attribute:
                annotations.append(member.annotation)
        for annotation in annotations:
            for piece in annotation.iterate() if isinstance(annotation, griffe.Expr) else ():
                if isinstance(piece, griffe.ExprName) and (found := self.find(piece)):
                    yield found

    def find(self, name: griffe.ExprName) -> griffe.Object | None:
        package, _, path = name.canonical_path.partition(".")
        try:
            return resolve(self.package[path]) if package == "manywire" else None
        except KeyError:  # It is a parameter, as in `self.size = size`.
            return None


def imported_by_users() -> Iterator[str]:
    manual = [page for page in ROOT.glob("docs/**/*.md") if page.parent.name != "reference"]
    examples = [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*/*.py")]
    for file in sorted([ROOT / "README.md", *manual, *examples]):
        for module, names in IMPORT.findall(file.read_text(encoding="utf-8")):
            names = re.sub(r"#.*| as \w+", "", names)
            yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))


def resolve(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if member.is_alias else member


def own_and_inherited(target: griffe.Class) -> dict[str, griffe.Object]:
    return {n: m for owner in [*target.mro()[::-1], target] for n, m in owner.members.items()}


def attrs_arguments(target: griffe.Class) -> dict[str, inspect.Parameter]:
    """Return the arguments of a constructor that attrs has written, which the source lacks."""
    marks = [mark.callable_path for mark in target.decorators]
    if "__init__" in target.members or not any(mark.startswith("attrs.") for mark in marks):
        return {}
    return dict(inspect.signature(load(target)).parameters)


def load(target: griffe.Class) -> type:
    return getattr(importlib.import_module(target.module.path), target.name)


def is_type_alias(target: griffe.Object) -> bool:
    is_named_as_type = re.fullmatch(r"[A-Z][a-z]\w*", target.name)
    return bool(target.is_attribute and is_named_as_type and "TypeVar" not in str(target.value))


def text_of(member: griffe.Object) -> str:
    if not member.docstring and member.name in ("write", "write_transient"):
        return "As [`StreamWriter`](handlers.md#streamwriter) has it."
    text = member.docstring.value if member.docstring else ""
    return re.sub(r"docs/([\w-]+\.md)", r"[\g<0>](../\1)", text)


def code(source: str) -> str:
    return f"```python\n{source}\n```"


def join(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def main(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as search_path:
        # The four top folders install under one name, which griffe has to find on disk.
        (package := Path(search_path, "manywire")).mkdir()
        (package / "__init__.py").touch()
        for name in ("core", "transports", "adapters", "composition"):
            (package / name).symlink_to(ROOT / name)
        loaded = griffe.load("manywire", search_paths=[search_path], allow_inspection=False)
    folder.mkdir(exist_ok=True)
    for name, text in Reference(loaded).pages():
        (folder / f"{name}.md").write_text(text, encoding="utf-8")
    ruff = [sys.executable, "-m", "ruff", "format", "--quiet", "--config", ROOT / "pyproject.toml"]
    subprocess.run([*ruff, folder], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs/reference")
