"""Prints the project's dependencies, with those of the extras that are named."""

import argparse
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
known = project["optional-dependencies"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extras", nargs="*", help=f"of {', '.join(known)}")
if unknown := set(names := parser.parse_args().extras) - known.keys():
    parser.error(f"unknown extra {min(unknown)}")
extras = (line for name in names for line in known[name])
print(*project["dependencies"], *extras, sep="\n")
