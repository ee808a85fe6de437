"""Writes the settings as the files that Hadoop reads."""

from xml.etree import ElementTree

from cluster.home import Home, replace_file
from cluster.settings import FILES, LOG4J, Profile


def write(home: Home, profile: Profile) -> None:
    # Every file is written, so that no setting stays behind when a home changes its profile.
    for file_name in FILES:
        root = ElementTree.Element("configuration")
        for name, value in profile.settings.get(file_name, {}).items():
            entry = ElementTree.SubElement(root, "property")
            ElementTree.SubElement(entry, "name").text = name
            ElementTree.SubElement(entry, "value").text = str(value).format_map(vars(home))
        ElementTree.indent(root)
        replace_file(
            home.configuration / file_name, ElementTree.tostring(root, encoding="unicode") + "\n"
        )
    logger = f"hadoop.root.logger={profile.client_log_level},console\n"
    replace_file(home.configuration / "log4j.properties", logger + LOG4J)
