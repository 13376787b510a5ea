"""Builds each .pyx file as a C++ extension, with no CUDA headers, and packs the recorded runs."""

import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_py import build_py


class WithRecordedRuns(build_py):
    """For `allocbench report --example`. An editable install reads them in the checkout."""

    def run(self):
        super().run()
        if self.editable_mode:
            return
        examples = Path(self.build_lib, "allocbench", "examples")
        shutil.rmtree(examples, ignore_errors=True)
        for file in Path("results").glob("reference-*/*"):
            if file.suffix in (".jsonl", ".summary"):
                (examples / file.parent.name).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, examples / file.parent.name / file.name)


extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        include_dirs=["allocators", str(source.parent)],
        depends=[str(header) for header in sorted(Path(package).rglob("*.h"))],
        extra_compile_args=["-O3", "-g0", "-std=c++17"],
    )
    for package in ("allocators", "allocbench")
    for source in sorted(Path(package).rglob("*.pyx"))
]
directives = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
setup(
    packages=[*find_packages(include=["allocators*", "allocbench*"]), "allocbench.benchmarks"],
    cmdclass={"build_py": WithRecordedRuns},
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=directives),
    options={"build_ext": {"parallel": len(extensions)}},
)
