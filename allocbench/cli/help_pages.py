"""What `--help` says of each command beyond its options, and the words that it uses for them."""

import re
from typing import Any, NamedTuple

from typer.core import TyperCommand


class About(NamedTuple):
    summary: str
    examples: tuple[str, ...]

    @property
    def epilog(self) -> str:
        """Click's \\b keeps the lines from being wrapped."""
        lines = (f"  allocbench {each}" for each in self.examples)
        return "\n".join(["\b", "Examples:" if len(self.examples) > 1 else "Example:", *lines])


def _about(summary: str, *examples: str) -> About:
    return About(summary, examples)


COMMANDS = {
    "trial": _about(
        "Run your program on each allocator, and say which to deploy.",
        "trial -- python train.py",
        "trial --same 'checksum: .*' -- ./service --input sample.bin",
    ),
    "run": _about(
        "Measure, and say what to deploy for each kind of work.",
        "run --profile standard",
        "run -s hot_load --workload model.safetensors",
        "run --program './service --selftest' -a best-fit",
    ),
    "show": _about(
        "Print a stored run, or list the stored runs.", "show", "show --list", "show -s hot_load"
    ),
    "doctor": _about("Say what can run here, and how the driver behaves.", "doctor --devices 0"),
    "inspect": _about(
        "Say what a model, trace or log holds.", "inspect snapshot.pickle --html memory.html"
    ),
    "record": _about(
        "Record any CUDA program's allocations.", "record -o service.trace -- python service.py"
    ),
    "exec": _about(
        "Run an unmodified program on another allocator.",
        "exec -a best-fit -- ./server --port 8000",
        "exec -a best-fit --print-env",
    ),
    "recommend": _about(
        "Search allocators, and print a configuration.",
        "recommend service.trace --framework torch --goal memory",
    ),
    "compare": _about(
        "Give the verdict on two runs or two drivers.",
        "compare gpu01@580 gpu01@590",
        "compare 580 590 --require-hosts 90% --html sign-off.html",
    ),
    "accept": _about("Make a run its host's baseline for `nightly`.", "accept gpu01@590"),
    "report": _about("Write one web page of all results.", "report --serve", "report --example"),
    "nightly": _about(
        "Run, compare and report, unattended.",
        "nightly --keep-days 365",
        "nightly --slurm 'gpu[01-04]' --results /shared/results",
    ),
}


def _in_words(found: re.Match[str]) -> str:
    least, most = found.groups()
    return f"{int(least):,} to {int(most):,}"


class Command(TyperCommand):
    """Writes a range in words, and an argument as it is typed, with no Python type or braces."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [re.sub(r"[{}]", "", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"argument": [], "option": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                name, text = record
                text = re.sub(r"(\d+)<=x<=(\d+)", _in_words, text)
                text = re.sub(r"x>=(\d+)", r"\1 or more", text)
                sections[parameter.param_type_name].append((re.sub(r" <.*>$", "", name), text))
        for kind, records in sections.items():
            if records:
                with formatter.section(f"{kind.capitalize()}s"):
                    formatter.write_dl(records)
