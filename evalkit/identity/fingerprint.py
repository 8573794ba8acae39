"""A hash of a user's function or object, with all the code and data that it reaches.

What cannot be read, such as an API client, makes the hash "unverified": equal to itself in this
process, and never to another run's. A stated version takes the hash's place.
"""

import builtins
import importlib.util
import inspect
import logging
import re
import site
import sys
import sysconfig
import weakref
from annotationlib import Format, call_evaluate_function, get_annotations
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import Placeholder, cache, cached_property, partial
from numbers import Number
from pathlib import PurePath
from string.templatelib import Interpolation, Template
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TypeAliasType, get_args, get_origin
from uuid import uuid4

import numpy as np

from evalkit.digest import digest
from evalkit.identity.models import Identified, ModelInfo
from evalkit.identity.parts import (
    attributes_of,
    defaults_of,
    if_importable,
    members_of,
    resolved,
    underlying,
    without_addresses,
)
from evalkit.identity.source import Code

_UNVERIFIED = " unverified: "
_THIS_PROCESS = uuid4().hex
# Both are new in Python 3.15. Nothing is an instance of an empty tuple.
_FROZENDICT, _SENTINEL = getattr(builtins, "frozendict", ()), getattr(builtins, "sentinel", ())
_TABLES = (dict, MappingProxyType, _FROZENDICT)
_SHOWN_BY_REPR = (
    Number,
    bytes,
    range,
    slice,
    date,
    timedelta,
    PurePath,
    EllipsisType,
    type(Placeholder),
    _SENTINEL,
)
_NAMING_MODULES = ("annotationlib", "operator", "types", "typing")
_tokens: dict[int, tuple[Callable[[], object], str]] = {}
# Working state as it was first seen, by its owner's token and its name, with what was unseen in it.
_first_sights: dict[tuple[str, str], tuple[str, set[str]]] = {}


def fingerprint(*values: object, version: object = None) -> str:
    if version is not None:
        return digest("version", str(version))
    walk = _Walk(own_packages={_package(value) for value in values})
    try:
        described = walk.described(values)
    except RecursionError:
        described = walk.unseen(values[0], "data that refers to itself")
    return _marked(digest(described), walk.reasons)


def of_model(model: ModelInfo) -> str:
    """For a model that judges another, and so must be the same in two runs that compare."""
    if model.is_pinned:
        return model.digest
    reason = "weights that a server does not name (#revision=NAME in its URL names them)"
    return _marked(digest(model.digest, _THIS_PROCESS), [reason])


def combined(fingerprints: list[str], *settings: object) -> str:
    """One hash of several, which is unverified if any of them is."""
    return _marked(digest(*settings, fingerprints), filter(None, map(unverified, fingerprints)))


def unverified(fingerprint: str) -> str:
    """What could not be read, if anything."""
    return fingerprint.partition(_UNVERIFIED)[2]


def name_of(value: object) -> str:
    while isinstance(value, partial):
        value = value.func
    return getattr(value, "__qualname__", type(value).__name__)


def _marked(hashed: str, reasons: Iterable[str]) -> str:
    return hashed + _UNVERIFIED + reason if (reason := min(reasons, default="")) else hashed


class _Walk:
    """Turns values into plain data. Libraries are known by name, and the rest by content."""

    def __init__(self, own_packages: set[str]) -> None:
        self.reasons: set[str] = set()
        self._own_packages = own_packages - sys.stdlib_module_names - {"evalkit"}
        self._done: dict[int, tuple[object, str]] = {}

    def described(self, value: object) -> object:
        match value:
            case Enum():
                return [type(value).__name__, value.name, self.described(value.value)]
            case None | str() | int() | float():
                return value
            case np.ndarray() | np.generic():
                return self.described(value.tolist())
            case list() | tuple():
                return [self.described(part) for part in value]
            case set() | frozenset():
                return sorted(digest(self.described(part)) for part in value)
            case _ if isinstance(value, _TABLES):
                return self.described(list(value.items()))
            case Template():
                return self.described(list(value))
            case Interpolation():
                return self.described([value.value, value.conversion, value.format_spec])
            case re.Pattern():
                return [repr(value.pattern), value.flags]
            case logging.Logger():
                return "a logger"
            case Identified():
                hashed = of_model(value.info)
                self.reasons.update(filter(None, [unverified(hashed)]))
                return hashed
        if isinstance(value, _SHOWN_BY_REPR):
            return repr(value)
        if id(value) not in self._done:
            # Holding the value keeps its id from being used again.
            self._done[id(value)] = value, "a circle"
            self._done[id(value)] = value, digest(self._code_or_object(value))
        return self._done[id(value)][1]

    def unseen(self, value: object, reason: str) -> str:
        self.reasons.add(reason)
        return _token(value)

    def _code_or_object(self, value: object) -> object:
        match value:
            case partial():
                return self.described([value.func, value.args, sorted(value.keywords.items())])
            case staticmethod() | classmethod():
                return self.described(value.__func__)
            case property():
                return self.described(value.fget)
            case cached_property():
                return self.described(value.func)
            case MethodType() if self._is_own(type(value.__self__)):
                return self._method(value)
            case MethodType() | BuiltinFunctionType():
                return [value.__name__, self.described(value.__self__)]
            case FunctionType():
                return self._function(value)
            case ModuleType():
                return self._whole_module(value)
            case _ if get_origin(value):
                return self.described([get_origin(value), get_args(value)])
            case type():
                return self._class(value)
            case TypeAliasType():
                return self.described(
                    call_evaluate_function(value.evaluate_value, Format.FORWARDREF)
                )
            case SimpleNamespace():
                return self.described(vars(value))
        if self._is_own(type(value)):
            if callable(value) and isinstance(value.__call__, MethodType):
                return self._method(value.__call__)
            return self.described([type(value), attributes_of(value)])
        if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None:
            return self.described(wrapped)
        if type(value).__module__ in _NAMING_MODULES or _is_named_routine(value):
            return without_addresses(value)
        return self.unseen(value, f"a {type(value).__name__}")

    def _function(self, function: FunctionType) -> object:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        reached = {}
        for name, cell in cells:
            # A cell is empty until its variable is assigned.
            with suppress(ValueError):
                reached[name] = cell.cell_contents
        # A decorator's wrapper borrows the name and the module of what it wraps.
        if not self._is_own_module(function.__globals__.get("__name__", "")):
            # `singledispatch` keeps its cases in a registry.
            wrapped = getattr(function, "registry", None) or getattr(function, "__wrapped__", None)
            return self.described([_package(function), function.__qualname__, wrapped or reached])
        code = Code.of(function)
        reached |= {
            name: resolved(function.__globals__[name])
            for name in code.global_names & function.__globals__.keys()
            # pytest gives the helpers of its rewritten asserts names that code cannot have.
            if name.isidentifier()
        }
        written = {name.partition(".")[2] for name in code.written}
        reached |= {
            f".{name}": value
            for name, value in vars(function).items()
            if not name.startswith("__") and name not in written
        }
        for name in code.imports:
            reached[f"import {name}"] = self._imported(name, function)
        self.reasons.update(f"a call of {name}" for name in code.outside_inputs)
        return [
            code.text,
            _THIS_PROCESS if code.outside_inputs else None,
            self.described([function.__defaults__, function.__kwdefaults__]),
            {
                name: self._reached(function, code, name, value)
                for name, value in sorted(reached.items())
            },
        ]

    def _reached(self, function: FunctionType, code: Code, name: str, value: object) -> object:
        if isinstance(value, ModuleType):
            return self._module(name, value, code)
        if name in code.written:
            return self._working_state(function, name, value, code.keys_read)
        return self.described(value)

    def _working_state(self, owner: object, name: str, value: object, keys: Set[str]) -> object:
        """What code writes to, such as a memo, counts as it was before its first use.

        Settings can share a dict with it, so the keys that are only read count as they are now.
        """
        places = [(_token(owner), name)]
        if isinstance(value, dict | list | set):
            # Other functions may write to it too.
            places.append((_token(value), ""))
        first = next(filter(None, map(_first_sights.get, places)), None)
        if first is None:
            walk = _Walk(self._own_packages)
            first = digest(walk.described(value)), walk.reasons
        _first_sights.update(dict.fromkeys(places, first))
        self.reasons |= first[1]
        settings = {key: value.get(key) for key in sorted(keys)} if isinstance(value, dict) else {}
        return [first[0], self.described(settings)]

    def _method(self, method: MethodType) -> object:
        """The method, and those parts of its object that it uses, directly or through others."""
        owner = method.__self__
        classes = list(filter(self._is_own, type(owner).__mro__))
        state = attributes_of(owner)
        available = [state, *map(members_of, classes)]
        used: dict[str, list[object]] = {}
        written: set[str] = set()
        keys_read: set[str] = set()
        waiting: list[object] = [method.__func__]
        while waiting:
            if function := underlying(waiting.pop()):
                code = Code.of(function)
                written |= {name.split(".")[1] for name in code.written if name.count(".") == 1}
                keys_read |= code.keys_read
                names = set().union(*available) if code.passes_self_on else code.names
                for name in names - used.keys():
                    used[name] = [members[name] for members in available if name in members]
                    waiting += used[name]
        for name, values in used.items():
            # A cached property leaves its value on the object.
            if name in state and any(isinstance(value, cached_property) for value in values):
                del values[0]
        for name in written & used.keys():
            used[name] = [self._working_state(owner, name, getattr(owner, name, None), keys_read)]
        return self.described([method.__func__, sorted((n, v) for n, v in used.items() if v)])

    def _class(self, cls: type) -> object:
        if not self._is_own(cls):
            return [_package(cls), cls.__qualname__]
        if issubclass(cls, Enum):
            return self.described(list(cls))
        annotations = get_annotations(cls, format=Format.FORWARDREF)
        fields = {name: str(kind) for name, kind in annotations.items()}
        return self.described(
            [cls.__name__, cls.__bases__, fields, members_of(cls), *defaults_of(cls)]
        )

    def _module(self, called: str, module: ModuleType, code: Code, depth: int = 3) -> object:
        """Only what the code names, so that the rest of a file of helpers is free to change."""
        if not self._is_own_module(module.__name__) or not depth:
            return module.__name__
        if code.passed_on & {called, module.__name__.rpartition(".")[2]}:
            return self.described(module)
        # By `getattr`, because a lazy submodule or export is no member until it is asked for.
        named = {
            name: if_importable(partial(getattr, module, name))
            for name in sorted(code.names)
            if not name.startswith("__")
        }
        return {
            name: self._module(name, value, code, depth - 1)
            if isinstance(value, ModuleType)
            else self.described(value)
            for name, value in named.items()
            if value is not None
        }

    def _whole_module(self, module: ModuleType) -> object:
        if not self._is_own_module(module.__name__):
            return module.__name__
        return {
            name: self.described(resolved(value))
            for name, value in sorted(vars(module).items())
            if name == "__getattr__" or (name.isidentifier() and not name.startswith("__"))
        }

    def _imported(self, name: str, function: FunctionType) -> object:
        package = name.partition(".")[0]
        if package and not self._is_own_module(package):
            return name
        home = function.__globals__.get("__package__")
        return if_importable(partial(importlib.import_module, name, home))

    def _is_own(self, cls: type) -> bool:
        return self._is_own_module(cls.__module__)

    def _is_own_module(self, name: str) -> bool:
        package = name.partition(".")[0]
        return package in self._own_packages or not _is_library(package)


@cache
def _is_library(package: str) -> bool:
    if package == "evalkit" or package in sys.stdlib_module_names:
        return True
    try:
        spec = importlib.util.find_spec(package) if package else None
    except ImportError, ValueError:
        return False
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib"))
    return any(place and place.startswith(installed) for place in places)


def _package(value: object) -> str:
    """A user's own package counts as their code even where it is installed like a library."""
    while isinstance(value, partial):
        value = value.func
    owner = value.__self__ if isinstance(value, MethodType) else value
    named = owner if inspect.isroutine(owner) or inspect.isclass(owner) else type(owner)
    return (getattr(named, "__module__", None) or "builtins").partition(".")[0]


def _is_named_routine(value: object) -> bool:
    return isinstance(value, np.ufunc) or inspect.ismethoddescriptor(value)


def _token(value: object) -> str:
    """The same for one object for as long as it lives, and never again."""
    known = _tokens.get(id(value))
    if known is None or known[0]() is not value:
        reference: Callable[[], object]
        try:
            reference = weakref.ref(value)
        except TypeError:
            reference = lambda: value  # noqa: E731
        known = _tokens[id(value)] = reference, uuid4().hex
    return known[1]
