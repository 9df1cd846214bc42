"""Recognise what looks like a credential, for output that others may see."""

from __future__ import annotations

import re

from fleet.text import MASK

# A name must end with one of these words. So max_tokens, tokenizer and password_env are not secrets.
_NAME = rb"(?:token|secret|passw(?:or)?d|passphrase|[_-]pass|[_-]pwd|credentials?|(?:api|[_-])key)"
_QUOTED = rb"""\[[^\]\n]*\]|\\"[^"\n]*"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
# Each pattern's first group is kept, and the rest of the match is masked.
_PATTERNS = (
    rb"(%s\\?[\"']?[ \t]*[=:][ \t]*)(?!None\b|null\b)(?:%s|\S+)" % (_NAME, _QUOTED),
    rb"(--[\w-]{0,30}%s[\"']?,?(?:[ \t]|\\?\n)+(?:- )?)(?!--|\\\n)(?:%s|\S+)" % (_NAME, _QUOTED),
    rb"(\bbearer[ \t]+|authorization[\"']?: [\"']?basic )[\w.~+/=-]+",
    rb"(://)[^/\s]{1,512}(?=@)",
    rb"()\b(?:hf_[a-z0-9]{20,}|(?:gh[pousr]_|github_pat_|glpat-|sk-|ms-)[\w-]{20,}|AKIA\w{16}|eyJ[\w.-]{30,})",
    rb"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]*",
)


def without_credentials(data: bytes) -> bytes:
    for pattern in _PATTERNS:
        data = re.sub(pattern, rb"\1" + MASK.encode(), data, flags=re.IGNORECASE)
    return data


def masked_value(name: str, value: str) -> str:
    """Masks the whole value if its name suggests a secret. Otherwise masks only the parts that look like one."""
    if re.search(_NAME.decode() + "$", name, re.IGNORECASE):
        return MASK
    return without_credentials(value.encode(errors="replace")).decode(errors="replace")
