"""What a function's source says about it."""

import ast
import dis
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Self

_ACCUMULATING = frozenset(
    {"add", "append", "clear", "extend", "pop", "put", "setdefault", "update"}
)
# Calls that bring in something that is not in the code: a file, the environment or a server.
_OUTSIDE = frozenset({
    "environ", "from_pretrained", "getenv", "globals", "httpx", "import_module", "load", "loadtxt",
    "read_bytes", "read_csv", "read_json", "read_parquet", "read_text", "requests.get",
    "requests.post", "socket", "subprocess", "urlopen",
})  # fmt: skip


@dataclass(frozen=True)
class Code:
    # Free of comments, docstrings and layout.
    text: str
    has_source: bool
    global_names: frozenset[str]
    # Every global and attribute name that it mentions.
    names: frozenset[str]
    # Its own working state, such as a memo or a count of calls: `memo`, `self.calls`.
    written: frozenset[str]
    # The literal keys that it looks up and never sets.
    keys_read: frozenset[str]
    # Modules that it imports as it runs.
    imports: tuple[str, ...]
    outside_inputs: frozenset[str]
    # Whether it can reach attributes of its first argument without naming them.
    passes_self_on: bool
    # Names of which it can do so, as `helpers` in `getattr(helpers, name)`.
    passed_on: frozenset[str]

    @classmethod
    def of(cls, function: FunctionType) -> Self:
        codes = list(_with_nested(function.__code__))
        definitions = _definitions(function)
        nodes = [node for definition in definitions for node in ast.walk(definition)]
        names = frozenset(name for code in codes for name in code.co_names)
        passed_on = _passed_on(nodes) if nodes else names
        text = "\n".join(map(ast.unparse, definitions))
        # Two lambdas on one line have the same source, and code typed at a prompt has none.
        if len(definitions) != 1:
            text += "".join(map(_bytecode, codes))
        return cls(
            text,
            has_source=bool(definitions),
            global_names=frozenset(
                step.argval
                for code in codes
                for step in dis.get_instructions(code)
                if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            ),
            names=names,
            written=frozenset(name for node in nodes for name in _written_by(node)),
            keys_read=_keys_read(nodes),
            imports=tuple(name for node in nodes for name in _imported_by(node)),
            outside_inputs=_outside_inputs(nodes) if nodes else names & {*_OUTSIDE, "open"},
            passes_self_on=not nodes or not passed_on.isdisjoint(function.__code__.co_varnames[:1]),
            passed_on=passed_on,
        )


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _bytecode(code: CodeType) -> str:
    constants = [
        sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
        for constant in code.co_consts
        if not isinstance(constant, CodeType)
    ]
    return repr((code.co_code, code.co_names, constants))


def _definitions(function: FunctionType) -> list[ast.AST]:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _functions_in(source).get((code.co_firstlineno, code.co_name), [])


@lru_cache(maxsize=64)
def _functions_in(source: str) -> dict[tuple[int, str], list[ast.AST]]:
    """By first line and name."""
    found: dict[tuple[int, str], list[ast.AST]] = {}
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, "<lambda>"), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min(part.lineno for part in (node, *node.decorator_list))
            found[first_line, node.name] = [node]
            if ast.get_docstring(node) is not None and "__doc__" not in source:
                node.body = node.body[1:] or [ast.Pass()]
    return found


def _written_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names) | ast.Nonlocal(names):
            return names
        case ast.Attribute(ctx=ast.Store()):
            return [ast.unparse(node)]
        case ast.Subscript(value=container, ctx=ast.Store()):
            return _with_outer(container)
        case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in _ACCUMULATING:
            return _with_outer(container)
    return []


def _with_outer(container: ast.expr) -> list[str]:
    """Writing to `stats["calls"]` changes `stats` too."""
    outer = _with_outer(container.value) if isinstance(container, ast.Subscript) else []
    return [ast.unparse(container), *outer]


def _keys_read(nodes: list[ast.AST]) -> frozenset[str]:
    read, written = set(), set()
    for node in nodes:
        match node:
            case ast.Subscript(slice=ast.Constant(str(key)), ctx=ast.Store()):
                written.add(key)
            case ast.Subscript(slice=ast.Constant(str(key))):
                read.add(key)
            case ast.Call(func=ast.Attribute(attr=method), args=[ast.Constant(str(key)), *_]):
                (read if method == "get" else written).add(key)
    # As in `stats["calls"].append(...)`.
    changed = {name for node in nodes for name in _written_by(node)}
    return frozenset(key for key in read - written if not any(f"[{key!r}]" in c for c in changed))


def _imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, _, level):
            return ["." * level + (module or "")]
    return []


def _outside_inputs(nodes: list[ast.AST]) -> frozenset[str]:
    found = set()
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name("open") | ast.Attribute(attr="open")) if _reads(node):
                found.add("open")
            case ast.Name(name):
                found |= {name} & _OUTSIDE
            case ast.Attribute(attr=name):
                found |= {name, ast.unparse(node)} & _OUTSIDE
    return frozenset(found)


def _reads(opening: ast.Call) -> bool:
    """A log that is only written to has no say in the result."""
    arguments = [*opening.args, *(keyword.value for keyword in opening.keywords)]
    return not any(
        isinstance(argument, ast.Constant) and argument.value in ("a", "ab", "w", "wb")
        for argument in arguments
    )


def _passed_on(nodes: list[ast.AST]) -> frozenset[str]:
    owners = {id(n.value) for n in nodes if isinstance(n, ast.Attribute) and n.attr != "__dict__"}
    whole = [node for node in nodes if id(node) not in owners]
    names = {node.id for node in whole if isinstance(node, ast.Name)}
    names |= {node.attr for node in whole if isinstance(node, ast.Attribute)}
    renamed = [node for node in nodes if isinstance(node, ast.alias) and node.asname in names]
    return frozenset(names | {node.name.rpartition(".")[2] for node in renamed})
