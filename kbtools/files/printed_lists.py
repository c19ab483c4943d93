"""Parse a list that was saved as text in a table's cell."""

import ast
import re

import msgspec

# numpy prints a list of strings without commas, and pandas saves that.
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_STRING})\s*)+\]")


def parse_list(text: str) -> list[object] | None:
    """Parse a list as JSON, Python or numpy writes it. Return None if the text is no list."""
    strings = re.findall(_STRING, text) if _NUMPY_LIST.fullmatch(text) else []
    try:
        if len(strings) > 1:
            return [ast.literal_eval(string) for string in strings]
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None
    return value if isinstance(value, list) else None
