"""MkDocs hooks. They add the pages that lie outside docs/, and the API page of mkdocstrings.

The pages link to each other and to source files by their paths in the repository, so that they
read well as plain Markdown. Here each file that is linked to becomes a page of the site.
"""

import posixpath
import re
import runpy
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

PROJECT = Path(__file__).parents[1]
ROOT_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
RELATIVE_LINK = re.compile(r"(?<=\]\()[^)#:]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the pages at the top of the repository, the API, and each source file that is linked."""
    pages = {uri: (PROJECT / path).read_text() for path, uri in ROOT_PAGES.items()}
    texts = {page.src_uri: page.content_string for page in files.documentation_pages()} | pages
    for uri, text in texts.items():
        for link in RELATIVE_LINK.findall(text):
            path = _repository_path(link, uri)
            if _site_path(path).startswith("source/"):
                pages[_site_path(path)] = _source_page(path)
    pages["api.md"] = _api_page()
    for uri, text in pages.items():
        files.append(File.generated(config, uri, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Turn links to paths of the repository into links to pages of the site."""
    uri = page.file.src_uri
    if uri.startswith("source/"):
        return markdown
    return RELATIVE_LINK.sub(lambda link: _site_path(_repository_path(link[0], uri)), markdown)


def _repository_path(link: str, page_uri: str) -> str:
    folder = "" if page_uri in ROOT_PAGES.values() else "docs"
    return posixpath.normpath(posixpath.join(folder, link))


def _site_path(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return ROOT_PAGES.get(path, f"source/{path}.md")


def _source_page(path: str) -> str:
    source = PROJECT / path
    return f"# `{path}`\n\n````{source.suffix.lstrip('.')}\n{source.read_text()}````\n"


def _api_page() -> str:
    """Return a mkdocstrings block for each name of the reference."""
    reference = runpy.run_path(str(PROJECT / "docs" / "reference.py"))
    package = reference["load_package"]()
    parts = ["# API\n\nThese are the names of the [reference](reference.md), with their types."]
    for title, names in reference["SECTIONS"].items():
        parts.append(f"## {title}")
        for name in names:
            members = reference["public_members"](package[name])
            options = f"{{members: {members}, inherited_members: {members}}}"
            parts.append(f"::: luigi_mapreduce.{name}\n    options: {options}")
    return "\n\n".join(parts) + "\n"
