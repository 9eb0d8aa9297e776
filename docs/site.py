"""A hook for MkDocs. It roots the site at the repository, so that the same links work in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
# A link's text may hold brackets, as in `theta[1]`.
_LINK = re.compile(r"\[((?:[^][]|\[[^][]*\])*)\]\(([^)#]+)[^)]*\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Beside the theme's files, the site has the manual's pages and every file that a page links to."""
    found = [
        ROOT / "README.md",
        ROOT / "CHANGELOG.md",
        ROOT / "docs/site.css",
        *sorted(ROOT.glob("docs/*.md")),
    ]
    for path in found:
        for _, link in _LINK.findall(path.read_text(encoding="utf-8")) if path.suffix == ".md" else ():
            target = (path.parent / link).resolve()
            if target.is_file() and target not in found:
                found.append(target)
    names = (path.relative_to(ROOT).as_posix() for path in found)
    ours = [File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in names]
    return Files([*ours, *(file for file in files if file.src_dir != config.docs_dir)])


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """A site cannot show a folder, so a link to one becomes plain text."""
    here = (ROOT / page.file.src_uri).parent
    return _LINK.sub(lambda link: link[1] if (here / link[2]).is_dir() else link[0], markdown)
