"""Messages that are hard to read or to store."""

from tests.helpers.senders import alert, group, raw

LOST = {"cluster": "gone", "action": "scale_out"}


def hidden_nesting(levels):
    """Returns a body whose alert nests this deep, in the second value of a repeated key."""
    inner = "[" * (levels - 3) + "]" * (levels - 3)
    return raw(group(alert(**LOST) | {"x": "?"})).replace(b'"?"', f'1, "x": {inner}'.encode())


def failing(*_, **__):
    raise OverflowError("\ud800" + "x" * 5000)
