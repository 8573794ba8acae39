"""The parts of a user's class, object or module that can decide what it does."""

import dataclasses
import inspect
import re
import sys
import types
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, MemberDescriptorType

from evalkit.identity.source import Code


def underlying(member: object) -> FunctionType | None:
    match member:
        case property(fget=inner) | cached_property(func=inner) | classmethod(__func__=inner):
            member = inner
    function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
    return function if isinstance(function, FunctionType) else None


def attributes_of(value: object) -> dict[str, object]:
    slots = [
        name
        for cls in type(value).__mro__
        for name, member in vars(cls).items()
        if isinstance(member, MemberDescriptorType) and hasattr(value, name)
    ]
    own = getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in slots}
    return dict(sorted(own.items()))


def members_of(cls: type) -> dict[str, object]:
    """Without what Python and `dataclass` add, which changes with their version."""
    tuple_fields = vars(cls).get("_fields", ()) if issubclass(cls, tuple) else ()

    def is_written_out(name: str, member: object) -> bool:
        if name.startswith("__") and name != "__call__":
            function = underlying(member)
            return bool(function and function.__name__ == name and Code.of(function).has_source)
        is_accessor = isinstance(member, MemberDescriptorType) or name in tuple_fields
        return name != "_abc_impl" and not is_accessor

    return {name: member for name, member in vars(cls).items() if is_written_out(name, member)}


def defaults_of(cls: type) -> list[object]:
    """What dataclasses, attrs and pydantic keep of a field apart from the class's members."""
    found: list[object] = []
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        both = field.default, field.default_factory
        found += [own for own in both if own is not dataclasses.MISSING]
    for field in vars(cls).get("__attrs_attrs__", ()):
        found += [getattr(field.default, "factory", field.default), field.converter]
    for field in vars(cls).get("__pydantic_fields__", {}).values():
        found += [without_addresses(field), field.default_factory, field.annotation]
    return found


def without_addresses(value: object) -> str:
    return re.sub(" at 0x[0-9a-f]+", "", repr(value))


def resolved(value: object) -> object:
    """What a lazy import stands for, so that its first use changes no fingerprint."""
    if sys.version_info >= (3, 15) and isinstance(value, types.LazyImportType):
        return if_importable(value.resolve)
    return value


def if_importable(load: Callable[[], object]) -> object:
    """The user's code may never get this far, so a module that fails or skips stops nothing."""
    try:
        return load()
    except KeyboardInterrupt:
        raise
    except BaseException:
        return None
