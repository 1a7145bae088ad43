"""Give an attribute of an environment another value, as though its constructor had set that.

An attribute is pinned while the constructor runs, so all that the constructor derives from it
follows: CartPole's `polemass_length` from its `length`. Setting it afterwards would leave those as
they were. Where a value could reach the environment by some other way, it is refused.
"""

from __future__ import annotations

import ast
import copy
import dis
import inspect
import numbers
import textwrap
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from lanewise_lanes.errors import Halt, InputError, suggest
from lanewise_lanes.simulators.old_gym import OldEnv, layers

_ABSENT: Any = object()
_pinning = threading.RLock()  # runs in one process share their classes


class Attribute:
    """An attribute of the environment or of a wrapper, as an unaltered environment has it."""

    def __init__(self, env: Any, name: str) -> None:
        self.name = name
        self.depth, self.cls = _place_of(env, name)
        self._usual = copy.deepcopy(getattr(list(layers(env))[self.depth], name))

    @contextmanager
    def pinned(self, value: Any) -> Iterator[Pin]:
        """Give it this value in whatever this thread builds within the block. None is as usual."""
        value = self._usual if value is None else _like(self._usual, value, self.name)
        with _pinning:
            own, pin = vars(self.cls).get(self.name, _ABSENT), Pin(self, value)
            setattr(self.cls, self.name, pin)
            try:
                yield pin
            finally:
                if own is _ABSENT:
                    delattr(self.cls, self.name)
                else:
                    setattr(self.cls, self.name, own)


def _place_of(env: Any, name: str) -> tuple[int, type]:
    """Return the depth and the class of the innermost layer that has the attribute."""
    known: set[str] = set()
    for depth, layer in reversed(list(enumerate(layers(env)))):
        found = inspect.getattr_static(layer, name, _ABSENT)
        if isinstance(layer, OldEnv) or found is _ABSENT:
            known.update(filter(partial(_is_plain, layer), dir(layer)))
        elif _is_plain(layer, name):
            if name not in vars(layer):
                _refuse_if_class_uses(type(layer), name)
            return depth, type(layer)
        else:
            raise InputError(
                f"--env-attr {name}: that is a {type(found).__name__} of {type(layer).__name__}; "
                "give an attribute that holds a number, some text or a list of those"
            )
    hint = suggest(name, known) or " It has " + ", ".join(
        sorted(each for each in known if not each.startswith("_"))[:40]
    )
    raise InputError(f"--env-attr: the environment has no attribute {name!r:.80}.{hint}")


def _is_plain(layer: Any, name: str) -> bool:
    kinds = (numbers.Number, np.generic, np.ndarray, str, list, tuple, type(None))
    return hasattr(layer, "__dict__") and isinstance(inspect.getattr_static(layer, name), kinds)


def _like(usual: Any, value: Any, name: str) -> Any:
    """Return the value in the attribute's own type, or refuse one of another kind."""
    if isinstance(usual, (np.ndarray, list, tuple)):
        with suppress(ValueError):  # which a ragged list raises
            array, own = np.array(value), np.array(usual)
            if array.ndim == own.ndim and (array.dtype.kind in "iuf") == (own.dtype.kind in "iuf"):
                if isinstance(usual, np.ndarray):
                    return array.astype(own.dtype) if own.dtype.kind == "f" else array
                return (tuple if isinstance(usual, tuple) else list)(value)
    else:
        kinds = ((bool, np.bool_), numbers.Real, str)
        if usual is None or all(isinstance(usual, k) == isinstance(value, k) for k in kinds):
            return type(usual)(value) if isinstance(usual, (float, np.floating)) else value
    raise InputError(
        f"--env-attr {name} is {value!r:.80}; it must be of the same kind as its usual value, "
        f"{usual!r:.80}"
    )


class Pin:
    """Stands in a class for one attribute, which has our value whatever this thread assigns."""

    def __init__(self, attribute: Attribute, value: Any) -> None:
        self._attribute, self._name, self._given = attribute, attribute.name, value
        self._value = copy.deepcopy(value)  # the environment may write into it
        self._inherited = getattr(attribute.cls, attribute.name, _ABSENT)
        self._thread = threading.get_ident()
        self._holders: list[Any] = []
        self._doubt: str | None = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if threading.get_ident() == self._thread:
            return self._value
        own = getattr(instance, "__dict__", {}).get(self._name, self._inherited)
        if own is _ABSENT:
            raise AttributeError(self._name)
        return own

    def __set__(self, instance: Any, value: Any) -> None:
        if threading.get_ident() == self._thread:
            value = self._value
            self._holders.append(instance)
            frame = inspect.currentframe()
            assert frame is not None
            assert frame.f_back is not None
            self._doubt = self._doubt or _shared_source(frame.f_back, instance)
        vars(instance)[self._name] = value

    def settle(self, env: Any) -> Any:
        """Leave the value in the built environment, and return the layer that holds it."""
        holder = list(layers(env))[self._attribute.depth]
        if self._doubt:
            raise InputError(
                f"--env-attr {self._name}: the constructor sets it from `{self._doubt}`, and has "
                "other uses for that, which would keep the usual value; if that is an argument, "
                f"give --env-arg {self._doubt}=VALUE"
            )
        is_ours = any(each is holder for each in self._holders) or self._name not in vars(holder)
        if type(holder) is not self._attribute.cls or not is_ours:
            raise InputError(
                f"--env-attr {self._name}: it was not assigned by a constructor of the same "
                "class as before, so what is derived from it would keep the usual value; give the "
                "factory an argument for it, and use --env-arg"
            )
        vars(holder)[self._name] = self._value
        return holder

    def check(self, holder: Any) -> None:
        """Raise `Halt` if the attribute has another value by now."""
        if not np.array_equal(now := getattr(holder, self._name), self._given):
            raise Halt(
                f"--env-attr {self._name} is {self._given!r:.80}, but the environment itself "
                f"changes it to {now!r:.80}; give the attribute or --env-arg that it is set from"
            )


def _shared_source(frame: FrameType, instance: Any) -> str | None:
    """Return a variable that the frame's assignment reads, and that has another use, or None."""
    for name in _read_by_statement(frame.f_code, frame.f_lasti):
        value = frame.f_locals.get(name, frame.f_globals.get(name, instance))
        if value is instance or callable(value) or isinstance(value, ModuleType):
            continue
        caller: FrameType | None = frame
        while caller and any(each is instance for each in caller.f_locals.values()):
            if _loads_in(caller.f_code)[name] > 1:  # a subclass may pass it on, and use it too
                return name
            caller = caller.f_back
    return None


def _loaded(step: dis.Instruction) -> tuple[str, ...]:
    if not any(f"LOAD_{kind}" in step.opname for kind in ("FAST", "GLOBAL", "DEREF", "CLOSURE")):
        return ()
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return names[step.opname.startswith("STORE") :]


@lru_cache(256)
def _loads_in(code: CodeType) -> Counter[str]:
    return Counter(name for step in dis.get_instructions(code) for name in _loaded(step))


@lru_cache(256)
def _read_by_statement(code: CodeType, offset: int) -> list[str]:
    """Return the variables that are read on the way from the last statement to this instruction."""
    names: list[str] = []
    has_ended, line_starts = False, dict(dis.findlinestarts(code))
    for step in dis.get_instructions(code):
        if step.offset > offset:
            break
        if has_ended and step.offset in line_starts:
            names = []
        names += _loaded(step)
        has_ended = step.opname.startswith(("STORE_", "POP_TOP"))
    return names


def _refuse_if_class_uses(cls: type, name: str) -> None:
    """Refuse a class's attribute that is read other than through `self`, as by its class's body."""
    for base in cls.__mro__:
        if not hasattr(base, name):
            continue
        try:
            nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))))
        except (OSError, TypeError, SyntaxError):
            nodes = [ast.Name(name, ast.Load())]  # with no source, anything may have read it
        for node in nodes:
            is_bare = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
            if (is_bare and getattr(node, "id", None) == name) or (
                isinstance(node, ast.Attribute)
                and node.attr == name
                and getattr(node.value, "id", None) != "self"
            ):
                raise InputError(
                    f"--env-attr {name}: the class {base.__name__} may use it other than as "
                    f"self.{name}, and that would keep the usual value; give the constructor an "
                    "argument for it, and use --env-arg"
                )
