"""Recognise what looks like a credential, for output that others may see."""

from __future__ import annotations

import re

from fleet.text import MASK

# These mean a secret wherever they stand in a name.
_CLEAR_WORD = rb"secret|passw(?:or)?d|passphrase|credential|api[_-]?key"
# These have other meanings too, so no letter may follow them: max_tokens and tokenizer are not secrets.
_UNCLEAR_WORD = rb"(?:token|[_-](?:key|pass|pwd)|\b(?:key|pass|pwd)(?=_))(?![a-z])"
# After an unclear word, one of these shows that the name is an engine's setting, such as image_token_id.
_SETTING = (
    rb"(?:ids?|index|num|count|len|length|size|limit|budget|threshold|ratio|prob|usage|latency"
    rb"|map|tree|mode|heads|config|metrics|file|path)"
)
_REST = rb"[\w-]{0,60}"
_SECRET_WORD = rb"(?:%s|%s(?!%s[_-]%s(?![a-z])))" % (_CLEAR_WORD, _UNCLEAR_WORD, _REST, _SETTING)
# A name from its secret word to its end. password_env and api_key_env only name the variable that holds a secret.
_NAME = rb"%s%s(?<![_-]env)" % (_SECRET_WORD, _REST)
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
