"""Dataclasses that are quick to define, for the classes that every start has to import.

`dataclass` compiles up to six methods for each class, which came to a sixth of the driver's
imports. These compile none, and leave it to mypy to see that a value's fields are never assigned.
A class that users' code gets hold of, or that is made at every step, is a real dataclass.
"""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # which Python 3.9 lacks

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


def _fill(value: Any, /, *given: Any, **named: Any) -> None:
    own = type(value).__dataclass_fields__
    if len(given) > len(own):
        raise TypeError(f"{type(value).__name__} has only {len(own)} fields")
    for name, each in zip(own, given):
        setattr(value, name, each)
    for name, each in list(own.items())[len(given) :]:
        if (found := named.pop(name, each.default)) is not MISSING:
            setattr(value, name, found)
        elif each.default_factory is not MISSING:
            setattr(value, name, each.default_factory())
        elif each.init:
            raise TypeError(f"{type(value).__name__} needs {name}")
    if named:
        raise TypeError(f"{type(value).__name__} has no further field {', '.join(named)}")
    if hasattr(value, "__post_init__"):
        value.__post_init__()


def _compared(value: Any) -> tuple[Any, ...]:
    return tuple(getattr(value, each.name) for each in fields(value) if each.compare)


def _equals(value: Any, other: Any) -> Any:
    return _compared(value) == _compared(other) if type(other) is type(value) else NotImplemented


def _hash(value: Any) -> int:
    return hash(_compared(value))


def _shown(value: Any) -> str:
    parts = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(parts)})"


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(kind: type[T]) -> type[T]:
    """Make a dataclass that is compared, hashed and shown by its fields, and is never changed."""
    return _with_methods(kind, _hash)


@dataclass_transform(field_specifiers=(field,))
def state_class(kind: type[T]) -> type[T]:
    """Make a dataclass that is compared and shown by its fields, which may change."""
    return _with_methods(kind, None)


def _with_methods(kind: type[T], hashed: Any) -> type[T]:
    methods = {"__init__": _fill, "__eq__": _equals, "__hash__": hashed, "__repr__": _shown}
    for name, method in methods.items():
        if name not in vars(kind):
            setattr(kind, name, method)
    return dataclass(init=False, eq=False, repr=False)(kind)
