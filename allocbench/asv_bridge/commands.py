"""Keeps asv's own commands from changing a stored run, or from measuring in its name.

asv takes a commit for something that it can check out and measure again. A run is a past night on
some host, so whatever relies on that is refused, in one line that names the command to use.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from asv import environment
from asv.commands import make_argparser
from asv.repo import NoSuchNameError, get_repo

from allocbench.errors import Exit, Refusal
from allocbench.store.history import StoredRun

Guard = Callable[[Any, Any], None]
"""Takes asv's configuration and arguments, and may change them or raise Refusal."""

_PAST = "a stored run can't be measured again"
_scratch: list[tempfile.TemporaryDirectory[str]] = []


def scratch_folder() -> str:
    """Makes a folder that lasts as long as asv's process."""
    _scratch.append(tempfile.TemporaryDirectory(prefix="allocbench-asv-"))
    return _scratch[-1].name


def _refused(why: str, conf: Any, args: Any) -> None:
    raise Refusal(why)


def _in_this_python(conf: Any, args: Any) -> None:
    if not environment.is_existing_only(list(environment.get_environments(conf, args.env_spec))):
        raise Refusal(
            "no environment is built here; use `allocbench run --python OLD --python NEW`"
        )


def _run(conf: Any, args: Any) -> None:
    if args.range or args.set_commit_hash:
        raise Refusal(f"{_PAST}; `allocbench run` stores a new one")
    _in_this_python(conf, args)
    conf.results_dir = scratch_folder()  # or it would write its own idea of the host there


def _recorded(conf: Any, name: str, instead: str) -> StoredRun:
    repo = get_repo(conf)
    try:
        entry: StoredRun = repo.history.find(repo.get_hash_from_name(name))
    except (NoSuchNameError, Refusal) as error:
        raise Refusal(f"{str(error).rstrip('?')}; or use `{instead}`") from None
    if not entry.asv_path.exists():
        raise Refusal(f"asv has no record of run {entry.facts.id[:8]}; use `{instead}`")
    return entry


def _show(conf: Any, args: Any) -> None:
    if args.commit:
        _recorded(conf, args.commit, "allocbench show")


def _compare(conf: Any, args: Any) -> None:
    """Takes --machine from the two runs."""
    names = (args.revision1, args.revision2)
    hosts = {_recorded(conf, name, "allocbench compare").facts.host for name in names}
    if len(hosts) > 1:
        raise Refusal("asv can't compare two hosts; use `allocbench compare`")
    args.machine = args.machine or hosts.pop()


def _publish(conf: Any, args: Any) -> None:
    site, results = Path(args.html_dir or conf.html_dir).resolve(), Path(conf.results_dir).resolve()
    repo = get_repo(conf)
    runs = [path for entry in repo.history.entries for path in entry.path.resolve().parents]
    if site in (results, *results.parents, *runs):
        raise Refusal(f"it would empty {site}, and delete runs; use `allocbench report --out DIR`")
    try:  # a list, which leaves out any of asv's files whose run is gone or damaged
        args.range = repo.get_hashes_from_range(args.range or "HEAD")
    except NoSuchNameError as error:
        raise Refusal(f"{str(error).rstrip('?')}; or use `allocbench report`") from None


def _preview(conf: Any, args: Any) -> None:
    if not Path(args.html_dir or conf.html_dir).is_dir():
        raise Refusal("there is no site yet; `allocbench report --serve` builds and serves one")


_REFUSED = {
    "find": f"{_PAST}; `allocbench report` shows where a metric stepped",
    "continuous": f"{_PAST}; `allocbench compare` judges two, and `allocbench run` interleaves two",
    "profile": "the work is native, and in other processes; measure it with `allocbench run`",
    "rm": "it would leave runs half deleted; `allocbench nightly --keep-days N` prunes them",
    "setup": "there is no environment to build; `allocbench doctor` checks this one",
    "gh-pages": "publish the folder that `allocbench report --out DIR` writes",
}
_GUARDS: dict[str, Guard] = {
    **{name: partial(_refused, why) for name, why in _REFUSED.items()},
    "run": _run,
    "check": _in_this_python,
    "show": _show,
    "compare": _compare,
    "publish": _publish,
    "preview": _preview,
}
_PARSERS = make_argparser()[1].choices
_CLASSES = {name: _PARSERS[name].get_default("func").__self__ for name in _GUARDS}
_STOCK = {name: command.run_from_conf_args for name, command in _CLASSES.items()}


def _guarded(name: str, conf: Any, args: Any) -> Any:
    try:
        _GUARDS[name](conf, args)
    except Refusal as error:  # asv's own log would wrap the line
        print(f"asv {name}: {error}", file=sys.stderr)
        return int(Exit.REFUSED)
    return _STOCK[name](conf, args)


def install() -> None:
    """Puts each guard before its command, for which asv has no hook."""
    for name, command in _CLASSES.items():
        command.run_from_conf_args = staticmethod(partial(_guarded, name))
