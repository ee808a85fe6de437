"""Keeping passwords, tokens and signatures out of every file and message.

A secret is known by its place in a URL, or by its name, as it is in Hadoop and Spark.
"""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from luigi_mapreduce.hashing import digest

HIDDEN = "***"
SECRET_NAME = re.compile(
    r"(?i:secret|passw|pwd|passphrase|token|credential|signature)"
    r"|(?i:keys?)(?![a-z])|(?<![A-Za-z])(?i:sig)(?![a-z])"
)
# A password may hold a slash or an at sign. Digits after the colon are a port.
PASSWORD = re.compile(r"(://[^/:\s]*:)(?!\d*/|\d+\s)([^\s@]+(?:@[^\s/@]*)*)(?=@)")
WEB_TOKEN = re.compile(r"(?i)(https?://)([^/:@?\s]+)(?=@)")
WEB_QUERY = re.compile(r"""(?i)(https?://[^\s?"]*)\?((?:[^\s"]*[^\s"'.,:;)])?)""")
SETTING = re.compile(r"""([\w.-]+)(?:=|["']: *)("[^"]*"|'[^']*'|[^\s&;,"']+)""")
SHORTEST_REMEMBERED = 8
"""A shorter value, such as that of `--key name`, would blot out the ordinary words of a message."""

_remembered: set[str] = set()


def is_secret_name(name: str) -> bool:
    """Return True if the name of an option or a property says that its value is a secret.

    >>> [is_secret_name(name) for name in ("fs.s3a.secret.key", "apiKey", "keyword")]
    [True, True, False]
    """
    return bool(SECRET_NAME.search(name))


def redact_url(text: str) -> str:
    """Hide the password of each URL in a text, and drop the query of each web address.

    >>> redact_url("see https://amy:plum@host/a.txt?sig=pear, or s3://bucket/why?")
    'see https://amy:***@host/a.txt, or s3://bucket/why?'
    """
    if "://" not in text:
        return text
    text = PASSWORD.sub(rf"\1{HIDDEN}", text)
    text = WEB_TOKEN.sub(rf"\1{HIDDEN}", text)
    return WEB_QUERY.sub(r"\1", text)


def redact(text: str) -> str:
    """Make a message fit to show: no URL's secrets, and none that `redact_option` has met."""
    text = redact_url(text)
    for secret in sorted(_remembered, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def redact_option(name: str, value: str) -> str:
    """Return an option's value without its secrets, which `redact` hides from now on.

    >>> redact_option("properties", "a.b=1 fs.s3a.secret.key=plum")
    'a.b=1 fs.s3a.secret.key=***'
    """
    if value and is_secret_name(name):
        _remember(value)
        return HIDDEN
    for match in (*PASSWORD.finditer(value), *WEB_TOKEN.finditer(value)):
        _remember(match[2])
    return redact_url(SETTING.sub(_redact_setting, value))


def recorded_option(name: str, value: str) -> str:
    """Return an option's value as it may be stored. It still changes whenever a secret does.

    >>> recorded_option("top", "3"), recorded_option("api_key", "plum")[:5]
    ('3', '*** #')
    """
    shown = redact_option(name, value)
    return value if shown == value else f"{shown} #{digest(os.fsencode(value))[:16]}"


def remembered() -> frozenset[str]:
    """Return the secrets that `redact` hides, for another process to `remember`."""
    return frozenset(_remembered)


def remember(secrets: Iterable[str]) -> None:
    """Have `redact` hide some secrets from now on."""
    _remembered.update(secrets)


def _redact_setting(match: re.Match[str]) -> str:
    if not is_secret_name(match[1]):
        return match[0][: match.start(2) - match.start()] + SETTING.sub(_redact_setting, match[2])
    _remember(match[2].strip("\"'"))
    return match[0].removesuffix(match[2]) + HIDDEN


def _remember(secret: str) -> None:
    if len(secret) >= SHORTEST_REMEMBERED:
        _remembered.update((secret, unquote(secret)))
