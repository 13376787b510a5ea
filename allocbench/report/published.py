"""The report's folder. Nothing in it is replaced or deleted unless an earlier report wrote it."""

import os
import shutil
from pathlib import Path

from allocbench.errors import Refusal
from allocbench.saving import check_writable, write_whole, writing

PAGE = "index.html"
SITE = "asv"
_MANIFEST = ".allocbench-files"


def _foreign(path: Path) -> Refusal:
    return Refusal(f"{path} is not from `allocbench report`; move it, or choose another --out")


def check_page(page: Path, signature: str) -> None:
    """Refuses to replace a file unless it is a page of ours, with `signature` near its start."""
    check_writable(page.parent)
    with writing(page):
        if os.path.lexists(page):
            if page.is_symlink() or not page.is_file():
                raise _foreign(page)
            with page.open("rb") as file:
                if signature.encode() not in file.read(1024):
                    raise _foreign(page)


def check_folder(out: Path, results: Path, signature: str) -> None:
    if out.resolve().is_relative_to(results.resolve()):
        raise Refusal(f"{out} is inside {results}, where asv would read it; choose another --out")
    check_page(out / PAGE, signature)
    with writing(out):
        if os.path.lexists(site := out / SITE) and not (site / _MANIFEST).is_file():
            raise _foreign(site)


def replace_site(out: Path, built: Path) -> None:
    """Replaces asv's site. A list of its files is kept with it, and holds if this is stopped."""
    site = out / SITE
    manifest = site / _MANIFEST
    with writing(site):
        new, present = _files(built), _files(site)
        ours = present & set(manifest.read_text().splitlines() if manifest.exists() else ())
        if taken := (new & present) - ours:
            raise _foreign(site / min(taken))
        write_whole(manifest, "\n".join(sorted(ours | new)).encode())
        for name in new:
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).unlink(missing_ok=True)  # never write through a link
            shutil.copyfile(built / name, site / name)
        for name in ours - new:
            (site / name).unlink(missing_ok=True)
            if not any((site / name).parent.iterdir()):
                os.removedirs((site / name).parent)  # stops at the manifest's folder
        write_whole(manifest, "\n".join(sorted(new)).encode())


def _files(folder: Path) -> set[str]:
    return {
        os.path.relpath(f"{at}/{name}", folder)
        for at, _, names in os.walk(folder)
        for name in names
    }
