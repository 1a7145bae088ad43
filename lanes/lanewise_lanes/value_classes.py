"""A dataclass that is quick to define, for the values that every start has to import.

`dataclass(frozen=True)` compiles six methods for each class, which came to a sixth of the driver's
imports. This compiles only `__init__`, and leaves it to mypy to see that no field is assigned. A
class that users' code gets hold of is a real frozen dataclass.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # which Python 3.9 lacks

    def dataclass_transform(**_):
        return lambda decorator: decorator


T = TypeVar("T")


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
    for name, method in {"__eq__": _equals, "__hash__": _hash, "__repr__": _shown}.items():
        if name not in vars(kind):
            setattr(kind, name, method)
    return dataclass(eq=False, repr=False)(kind)
