"""Makes asv's published site work on a closed network, with scripts from installed packages."""

import re
from fnmatch import fnmatch
from importlib import metadata, resources
from pathlib import Path

from allocbench.errors import Refusal

_FLOT = ("", ".time", ".selection", ".categories")
_FILES = {
    "jquery.js": ("js.jquery", "*/jquery-*[0-9].min.js"),
    **{f"flot{part}.js": ("js.jquery_flot", f"*/jquery.flot{part}.min.js") for part in _FLOT},
    "bootstrap.js": ("XStatic-Bootstrap-SCSS", "*/bootstrap.min.js"),
    # The one light theme that loads no web font.
    "bootstrap.css": ("XStatic-bootswatch", "*/cerulean/bootstrap.min.css"),
}
_SHIMS = ("asv_shims.js", "asv_shims.css")
_LAST = "asv_site.js"
_PHONES = '<meta name="viewport" content="width=device-width, initial-scale=1">'
_REMOTE = re.compile(r'<script src="https://[^>]*></script>|<link [^>]*href="https://[^>]*>')


def _installed(package: str, pattern: str) -> bytes:
    try:
        files = metadata.files(package) or ()
        return next(file for file in files if fnmatch(str(file), pattern)).read_binary()
    except (metadata.PackageNotFoundError, StopIteration):
        raise Refusal(
            f"asv's site needs a package that is missing: pip install {package}"
        ) from None


def _ours(name: str) -> bytes:
    return resources.files(__package__).joinpath(name).read_bytes()


def bundle(site: Path) -> None:
    contents = {name: _installed(*source) for name, source in _FILES.items()}
    contents |= {name: _ours(name) for name in _SHIMS}
    (site / "vendor").mkdir()
    for name, content in (contents | {_LAST: _ours(_LAST)}).items():
        (site / "vendor" / name).write_bytes(content)
    tags = "\n".join(
        f'<script src="vendor/{name}"></script>'
        if name.endswith(".js")
        else f'<link rel="stylesheet" href="vendor/{name}">'
        for name in contents
    )
    for page in site.glob("*.html"):
        text = _REMOTE.sub(tags, page.read_text("utf-8"), count=1)
        if page.name == "index.html":
            text = text.replace(
                "</head>", f'<script src="vendor/{_LAST}"></script>{_PHONES}</head>'
            )
        page.write_text(_REMOTE.sub("", text), "utf-8")
