"""Writes the settings as the files that Hadoop reads."""

from xml.etree import ElementTree

from cluster.home import Home, replace_file
from cluster.settings import LOG4J, YARN, Settings


def write(home: Home, settings: Settings) -> None:
    # Always every file, so that nothing stays behind when a home changes between YARN and the local runner.
    for file_name in YARN:
        root = ElementTree.Element("configuration")
        for name, value in settings.get(file_name, {}).items():
            entry = ElementTree.SubElement(root, "property")
            ElementTree.SubElement(entry, "name").text = name
            ElementTree.SubElement(entry, "value").text = str(value).format_map(vars(home))
        ElementTree.indent(root)
        replace_file(home.configuration / file_name, ElementTree.tostring(root, encoding="unicode") + "\n")
    replace_file(home.configuration / "log4j.properties", LOG4J)
