"""A result's `origin.specification`, read back as calls and their arguments. Nothing is evaluated."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# Text in quotes, which is left alone, or something that was only named, such as <Cohort>.
_TOKEN = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|<+([^>]*)>+""")
_PERSONAL = ("candidates",)
"""The arguments that list people."""


@dataclass(frozen=True)
class Named:
    """A table, a function or an object of which only the name was recorded."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}>"


@dataclass(frozen=True, eq=False)
class Call:
    """A call of a function or a class, or of a method of what `owner` gave.

    Attributes:
        arguments: By name, or by position. Those that were None are left out, and lists are tuples.
    """

    name: str
    arguments: dict[Any, Any]
    owner: "Call | None" = None

    def __getitem__(self, argument: str) -> Any:
        return self.arguments.get(argument)

    def chain(self) -> Iterator["Call"]:
        """The calls that led to this one, and then this one."""
        if self.owner is not None:
            yield from self.owner.chain()
        yield self

    def find(self, name: str) -> "Call":
        """The last call of this name in the chain."""
        return [call for call in self.chain() if call.name == name][-1]

    def __repr__(self) -> str:
        return self.after(0)

    def after(self, skipped: int) -> str:
        """The chain as it would be typed, without its first calls."""
        return ".".join(call._own_text() for call in list(self.chain())[skipped:])

    def _own_text(self) -> str:
        given = (
            repr(value) if isinstance(key, int) else f"{key}={value!r}"
            for key, value in self.arguments.items()
        )
        return f"{self.name}({', '.join(given)})"


def read_calls(specification: str) -> Call:
    """The last call of a specification."""
    source = _TOKEN.sub(lambda token: token[1] or f"_[{token[2]!r}]", specification)
    return _read(ast.parse(source, mode="eval").body)


def _read(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr=name)):
            return Call(name, _arguments(node), _read(owner))
        case ast.Call(func=ast.Name(id=name)):
            return Call(name, _arguments(node))
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return Named(name)
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_read, keys), map(_read, values), strict=True))
        case ast.List(elts=parts):
            return tuple(map(_read, parts))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read(operand)
        case ast.Name(id="inf" | "nan" as name):
            return float(name)
        case ast.Constant(value=value):
            return value
    raise ValueError("This is not the specification of a result.")


def _arguments(node: ast.Call) -> dict[Any, Any]:
    named = {
        own.arg: Named("ids") if own.arg in _PERSONAL else _read(own.value) for own in node.keywords
    }
    return {**dict(enumerate(map(_read, node.args))), **named}
