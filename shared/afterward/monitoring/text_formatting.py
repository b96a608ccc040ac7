"""Text formatting that escapes a feed's strings for terminals and TOML."""

import textwrap
from collections.abc import Iterable

_LINE_WIDTH = 110


def escape_unprintable(text: str) -> str:
    """Replace each unprintable character of `text` with its Unicode escape sequence."""
    return "".join(character if character.isprintable() else f"\\U{ord(character):08X}" for character in text)


def quote_toml_string(text: str) -> str:
    """Return `text` as a quoted TOML basic string."""
    return '"' + escape_unprintable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def wrap_text(text: str, initial_indent: str = "  ", subsequent_indent: str = "    ") -> list[str]:
    return textwrap.wrap(
        text,
        _LINE_WIDTH,
        initial_indent=initial_indent,
        subsequent_indent=subsequent_indent,
        break_on_hyphens=False,
    )


def format_counts(heading: str, counts: Iterable[tuple[str, int]]) -> list[str]:
    """Return the lines of a wrapped paragraph: `heading`, then each name with its count."""
    # The no-break space keeps a count on the same line as its name.
    items = ", ".join(f"{escape_unprintable(name)}\N{NO-BREAK SPACE}{count:,}" for name, count in counts)
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in wrap_text(f"{heading}: {items or 'none'}")]
