"""A user's own object, with the parts of a protocol that it leaves out.

The protocols are declared whole, with a default for each optional part. Our own classes have every part,
and users' objects pass through here once, so no other code asks what an object has.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Completed:
    """Looks an attribute up on the object, and then among the protocol's defaults."""

    _own: object
    _protocol: Any

    def __getattr__(self, name: str) -> Any:
        defaults = vars(self._protocol)
        if (
            hasattr(self._own, name)
            or name in self._protocol.__abstractmethods__
            or name not in defaults
        ):
            return getattr(self._own, name)
        return defaults[name].__get__(self)


def complete(own: object, protocol: type) -> Any:
    """The object, as one that has every part of the protocol.

    Args:
        own: Any object with the protocol's abstract parts.
        protocol: A class whose other parts are methods and properties.
    """
    return _Completed(own, protocol)
