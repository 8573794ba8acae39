"""The shape of the source, which no other test would see decay."""

import ast
import inspect
import re
import textwrap
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import evalkit

ROOT = Path(evalkit.__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    ): path.read_text()
    for path in (ROOT / "evalkit").rglob("*.py")
}
# Each may import only from those before it.
LAYERS = [
    *("identity", "stats", "data", "prompts", "backends", "graders", "rewards", "results", "tasks"),
    *("gates", "runs", "reports", "api", "train", "plugin", "commands"),
]


def imports(module):
    """Wherever they stand: in functions and under TYPE_CHECKING too."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in SOURCES else node.module for name in inner}
    return found


def importers(name):
    return {
        module.removeprefix("evalkit.")
        for module in SOURCES
        if any(f"{own}.".startswith(f"{name}.") for own in imports(module))
    }


def test_no_circle_of_imports():
    graph = {module: imports(module) & SOURCES.keys() for module in SOURCES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_data_flows_one_way():
    for position, layer in enumerate(LAYERS):
        users = {module.partition(".")[0] for module in importers(f"evalkit.{layer}")}
        assert users <= {*LAYERS[position:], "evalkit", "cli"}, layer


@pytest.mark.parametrize(
    ("name", "homes"),
    [
        ("pytest", ("plugin",)),
        ("torch", ("backends.transformers", "train")),
        ("openai", ("backends.served.client",)),
        ("ray", ("backends.replicas",)),
        ("evalkit.api.context", ("api", "plugin.recorder", "plugin.fixtures", "train.examiner")),
    ],
)
def test_who_may_import(name, homes):
    assert [module for module in importers(name) if not module.startswith(homes)] == []


def test_no_private_name_of_pytest_is_touched_and_any_other_in_one_place():
    plugin = "".join(text for module, text in SOURCES.items() if ".plugin" in module)
    assert not re.findall(r"(?<!self)\._[a-z]\w+|[\"' ]_pytest|attr\(\w+, \"_", plugin)
    everything = "".join(SOURCES.values())
    private = re.findall(r"(?:torch|ray)(?:\.\w+)*\._\w[\w.]*|_hf_hook|_old_forward\"", everything)
    assert len(private) == len(set(private)) > 0


def signature_of(function):
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    definition.body = [ast.Pass()]
    return definition


@pytest.mark.parametrize("name", evalkit.__all__)
def test_public_calls_are_typed_without_any(name):
    public = getattr(evalkit, name)
    members = vars(public).values() if inspect.isclass(public) else [public]
    for function in filter(inspect.isfunction, members):
        if function.__code__.co_filename.startswith(str(ROOT)) and function.__name__ != "<lambda>":
            assert not re.search(r"\bAny\b", ast.unparse(signature_of(function)))
