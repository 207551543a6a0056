"""Changes to objects from outside, as data."""

from collections.abc import Callable
from typing import Any, NamedTuple


class OutsideStore(NamedTuple):
    """The call `how(owner, key, value)`. While tracing, those three are names in the script."""

    how: Callable[[Any, Any, Any], None]  # `operator.setitem`, `setattr`, or a function from here
    owner: Any
    key: Any
    value: Any


def set_slot(owner: Any, slot: Any, value: Any) -> None:
    slot.__set__(owner, value)


def extend(items: Any, _: None, more: tuple[Any, ...]) -> None:
    items.extend(more)


def refill(container: Any, _: None, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(contents)


def say(file: Any, _: int, call: tuple[tuple[Any, ...], dict[str, Any]]) -> None:
    """The key is the print's number in the call."""
    print(*call[0], **call[1], file=file)
