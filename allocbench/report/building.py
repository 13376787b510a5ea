"""Builds the report: the page, and asv's site beside it."""

from pathlib import Path

from allocbench.asv_bridge import finishing, publishing
from allocbench.errors import Refusal
from allocbench.report import published, run_text
from allocbench.report.blocks import SIGNATURE, Anchored, Link, Notice, Part, render
from allocbench.saving import write_whole
from allocbench.store.history import History
from allocbench.store.opening import open_history, skipping_damage
from allocbench.store.run import Facts


def build_report(results: Path, out: Path, run: str | None = None, with_site: bool = True) -> Path:
    """Returns the page's path. If only asv's site fails, the page is written and says so, and
    then this raises Refusal."""
    try:
        from allocbench.report.contents import gather
        from allocbench.report.index import page
    except ModuleNotFoundError as error:
        raise Refusal(f"the report needs a package that is missing: {error.name}") from error
    published.check_folder(out, results, SIGNATURE)
    history = open_history(results)
    if not history.entries:
        raise Refusal(
            f"there are no runs in {results}; make one with `allocbench run`, "
            "or see recorded ones with `allocbench report --example`"
        )
    contents, failure = skipping_damage(history, lambda: gather(history, run)), None
    try:
        if with_site:
            contents.footer = _site(history, out, contents.lead.host)
        else:
            contents.footer = ["asv's site was not asked for."]
    except Refusal as error:
        failure = f"asv's site could not be built: {error}"
        contents.footer = [Notice(failure, "fail")]
    path = out / published.PAGE
    write_whole(path, page(contents).encode())
    if failure:
        raise Refusal(f"{path} is written, but {failure}")
    return path


def _site(history: History, out: Path, lead_host: str) -> list[Part]:
    with publishing.published(history, lead_host) as made:
        if made is None:
            return ["There is no asv site: it follows the usual allocators and workloads only."]
        folder, runs = made
        (folder / finishing.RUNS_PAGE).write_text(_runs_page(runs), "utf-8")
        published.replace_site(out, folder)
    return [
        Link(
            "asv's site: each metric's history, and the steps in it", f"{published.SITE}/index.html"
        ),
        f"It has {len(runs):,} of {len(history.entries):,} runs, and needs a web server, such as "
        "`allocbench report --serve`.",
    ]


def _runs_page(runs: list[Facts]) -> str:
    parts: list[Part] = [
        "What asv calls a commit is a run. `allocbench show RUN` prints one, and "
        "`allocbench compare OLD NEW` gives the verdict on two.",
        Link("The report", f"../{published.PAGE}"),
        Link("asv's site", "index.html"),
        Anchored(run_text.table_of(sorted(runs, key=lambda facts: facts.started))),
    ]
    return render("The runs in asv's site", parts, [])
