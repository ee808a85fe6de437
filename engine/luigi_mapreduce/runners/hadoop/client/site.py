"""Hadoop's site files, read as its class `Configuration` reads them.

Hadoop has no command that prints all of a job's settings, and asking for each would start a JVM.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from luigi_mapreduce.errors import RunError

SITE_FILES = ("core-site.xml", "yarn-site.xml", "mapred-site.xml")
OLD_NAMES = {
    "fs.default.name": "fs.defaultFS",
    "io.sort.mb": "mapreduce.task.io.sort.mb",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.cache.archives": "mapreduce.job.cache.archives",
}
"""The deprecated names of the properties that we look up."""


class Setting(NamedTuple):
    """A property in a site file, with any `${variable}` as it is written."""

    value: str
    is_final: bool


def site_files(classpath: Sequence[Path]) -> list[Path]:
    """Return the site files that Hadoop would load, in its order."""
    found = (_on_classpath(name, classpath) for name in SITE_FILES)
    return [path for path in found if path]


def read_settings(classpath: Sequence[Path]) -> dict[str, Setting]:
    """Return the settings by name. A later one replaces an earlier one, unless that is final."""
    settings: dict[str, Setting] = {}
    for path in site_files(classpath):
        for name, setting in _properties(_parse(path), path, classpath):
            if name not in settings or not settings[name].is_final:
                settings[name] = setting
    return settings


def _properties(
    element: ElementTree.Element, site_file: Path, classpath: Sequence[Path]
) -> Iterator[tuple[str, Setting]]:
    tag = element.tag.rpartition("}")[2]
    if tag == "property":
        name, value, final = (_field(element, each) for each in ("name", "value", "final"))
        # An empty element leaves an earlier value as it is, but an empty attribute clears it.
        if name and (value or "value" in element.attrib):
            yield OLD_NAMES.get(name, name), Setting(value, final == "true")
        return
    children = list(element)
    if tag == "include":
        children = [_included(element, site_file, classpath)]
    for child in children:
        yield from _properties(child, site_file, classpath)


def _field(element: ElementTree.Element, name: str) -> str:
    """Return a part of a property, which may be an element or an attribute."""
    return (element.findtext(f"{{*}}{name}") or element.get(name, "")).strip()


def _included(
    include: ElementTree.Element, site_file: Path, classpath: Sequence[Path]
) -> ElementTree.Element:
    """Return what an `xi:include` stands for: another file, or else its fallback."""
    href = include.get("href", "")
    url = urlsplit(href)
    if url.scheme not in ("", "file"):
        raise RunError(f"{site_file} includes {href}. Only a file on this machine can be read.")
    path = _on_classpath(href, classpath)
    path = path or site_file.parent / (unquote(url.path) if url.scheme else href)
    if path.is_file():
        return _parse(path)
    fallback = include.find("{*}fallback")
    if fallback is None:
        raise RunError(f"{site_file} includes {href}, which does not exist.")
    return fallback


def _on_classpath(name: str, classpath: Sequence[Path]) -> Path | None:
    return next(filter(Path.is_file, (folder / name for folder in classpath)), None)


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise RunError(f"Hadoop's settings in {path} cannot be read: {error}.") from None
