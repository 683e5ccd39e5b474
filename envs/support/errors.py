"""The exception for invalid input, as opposed to a bug in Bellmark, and its formatting."""

_MAX_VALUE_LENGTH = 80
_MAX_LINE_LENGTH = 1500


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, and is shown without a traceback."""

    def __init__(self, message: object = "") -> None:
        # Bounds the messages that embed a user's value without `format_value`.
        lines = str(message).split("\n")
        super().__init__("\n".join(truncate_text(line, _MAX_LINE_LENGTH) for line in lines))


def truncate_text(text: str, max_length: int = _MAX_VALUE_LENGTH) -> str:
    """Return `text` with its middle replaced by `...`, if it is longer than `max_length`."""
    if len(text) <= max_length:
        return text
    end_length = (max_length - 3) // 2
    return f"{text[:end_length]}...{text[-end_length:]}"


def format_value(value: object) -> str:
    """Return the `repr` of a user's `value`, truncated for a message."""
    return truncate_text(repr(value))
