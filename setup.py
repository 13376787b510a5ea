"""Builds the C++ parts, which need no CUDA headers, and packs the recorded runs."""

import shutil
import subprocess
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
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


class WithFrontLibrary(build_ext):
    """The library in front of the driver is no Python module, and its name goes into unit files."""

    def get_ext_filename(self, name):
        usual = Path(super().get_ext_filename(name))
        return str(usual.with_name("liballocbench.so") if name.endswith("liballocbench") else usual)

    def build_extension(self, extension):
        if extension.name.endswith("liballocbench"):
            # Loading the system's C++ library first would break a program that needs a newer one.
            question = [*self.compiler.compiler_cxx, "-print-file-name=libstdc++.a"]
            if Path(subprocess.check_output(question, text=True).strip()).is_absolute():
                extension.extra_link_args.append("-static-libstdc++")
        super().build_extension(extension)


FRONT = Path("allocbench/launch/front")
OPTIONS = ["-O3", "-g0", "-std=c++17"]
front = Extension(
    "allocbench.launch.front.liballocbench",
    sorted(map(str, FRONT.glob("*.cpp"))),
    language="c++",
    include_dirs=["allocators"],
    depends=sorted(map(str, [*FRONT.glob("*.h"), *Path("allocators").glob("*.h")])),
    extra_compile_args=[*OPTIONS, "-fvisibility=hidden"],
    extra_link_args=["-pthread", "-ldl", f"-Wl,-Bsymbolic,--version-script={FRONT}/exports.map"],
)
extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        include_dirs=["allocators", str(source.parent)],
        depends=[
            str(header)
            for header in sorted(Path(package).rglob("*.h"))
            if FRONT not in header.parents
        ],
        extra_compile_args=OPTIONS,
    )
    for package in ("allocators", "allocbench")
    for source in sorted(Path(package).rglob("*.pyx"))
]
directives = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
setup(
    packages=[*find_packages(include=["allocators*", "allocbench*"]), "allocbench.benchmarks"],
    cmdclass={"build_py": WithRecordedRuns, "build_ext": WithFrontLibrary},
    ext_modules=[front] * (sys.platform == "linux")
    + cythonize(extensions, build_dir="build/cython", compiler_directives=directives),
    options={"build_ext": {"parallel": len(extensions)}},
)
