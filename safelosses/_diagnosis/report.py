"""What `diagnose` returns."""

import re
import textwrap
from typing import Iterable


class Finding:
    """One fault. `kind` is a permanent name for it; the two texts are for people."""

    def __init__(self, kind: str, cause: str, remedy: str) -> None:
        self.kind, self.cause, self.remedy = kind, cause, remedy

    def __repr__(self) -> str:
        paragraphs = [_paragraph("Cause: ", self.cause), _paragraph("Remedy:", self.remedy)]
        return "\n".join([self.kind, *paragraphs])


class Report:
    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)

    @property
    def ok(self) -> bool:
        return not self.findings

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.findings)) or "No fault found in this batch."


def _paragraph(label: str, text: str) -> str:
    """Wraps the text, but never inside `code`."""
    label = f"  {label} "
    glued = re.sub("`.*?`", lambda code: code.group().replace(" ", "\0"), text)
    wrapper = textwrap.TextWrapper(88, label, " " * len(label))
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.fill(glued).replace("\0", " ")
