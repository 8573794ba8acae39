"""Users' text, made fit for one line of a report."""

import re

# Also where the scheme was left out, or a path has lost one of its slashes.
_PASSWORD = re.compile(r"(https?://?)[^/?#\s]*@|\b[\w.-]+:[^\s/@]+@(?=[\w.-]+(?::\d+)?/)", re.I)


def without_password(text: str) -> str:
    """That of any URL in it."""
    return _PASSWORD.sub(r"\1", text) if "@" in text else text


def printable(text: str) -> str:
    """One line, with nothing that a terminal or a CI log would obey."""
    line = without_password(" ".join(text.split()))
    if not line.isprintable():
        line = "".join(filter(str.isprintable, line)).strip()
    # These begin GitHub's and Azure's commands.
    line = line.replace("##[", "## [").replace("##vso[", "## vso[")
    return f": {line[1:]}" if line.startswith("::") else line


def excerpt(text: str, length: int) -> str:
    """Keeps the end too, where a long passage has its question."""
    if len(text) > length:
        start, end = text[: length // 2], text[3 - length // 2 :]
        # Between words, unless they are very long or the script has no spaces.
        start, end = re.sub(r"\s+\S{0,20}$", "", start), re.sub(r"^\S{0,20}\s+", "", end)
        text = f"{start} … {end}"
    return printable(text)


def quoted(text: str) -> str:
    """An option or an answer, as a remark names it."""
    return f'"{excerpt(text, 80)}"'


def listed(entries: list[str], most: int = 5) -> str:
    rest = f"; and {len(entries) - most:,} more" if len(entries) > most else ""
    return "; ".join(entries[:most]) + rest
