"""A user's own suite, named as `-s path/to/suite.py[:key=value,...]`."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Self

from allocators.settings import name_of
from allocbench.errors import EXPECTED, Refusal
from allocbench.measure.suite import Suite, suite_in, suites
from allocbench.store.run import PROGRAM


def split_path(spec: str) -> tuple[str, str] | None:
    """Splits a spec into its file and its `:settings`. Returns None if it names no file."""
    found = re.fullmatch(r"(.*?\.py)\s*(:.*)?", spec.strip(), re.DOTALL)
    if not found and "/" in name_of(spec):
        raise Refusal(f"{name_of(spec)} is not a suite's file, whose name ends in .py")
    return (found[1], found[2] or "") if found and name_of(spec) not in suites() else None


@dataclass(frozen=True)
class SuiteFile:
    """Workers run `source`, so that an edit during a run changes none of its samples."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stem in (*suites(), PROGRAM):
            raise Refusal(f"{path} has the name of a built-in suite; rename the file")
        if not re.fullmatch(r"\w[\w-]*", path.stem):
            raise Refusal(f"{path} names its suite, so use only letters, digits, _ and - in it")
        try:
            return cls(path, path.read_bytes())
        except OSError as error:
            raise Refusal(f"{path} can't be read: {error.strerror}") from None

    @cache  # noqa: B019 (a process loads few, and keeps their modules anyway)
    def load(self) -> Suite:
        module = ModuleType(f"allocbench_suites.{self.path.stem}")
        module.__file__, sys.modules[module.__name__] = str(self.path), module
        with self.explaining():
            exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(module))
            if suite := suite_in(module):
                return suite
        raise Refusal(f"{self.path} defines no subclass of allocbench.suite.Suite")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns an error of the file's code into a refusal that names its line."""
        try:
            yield
        except EXPECTED:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {each.lineno}" for each in frames if each.filename == str(self.path)]
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise Refusal(f"{self.path}{''.join(lines[-1:])}: {cause}") from error
