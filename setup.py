"""Builds each .pyx file as a C++ extension. No CUDA headers are needed."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        include_dirs=["allocators", "allocbench/measure"],
        depends=["allocbench/measure/kernels/pattern.h", "allocbench/measure/reference.h"],
        extra_compile_args=["-O3", "-g0", "-std=c++17"],
    )
    for package in ("allocators", "allocbench")
    for source in sorted(Path(package).rglob("*.pyx"))
]
directives = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}
setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=directives),
    options={"build_ext": {"parallel": len(extensions)}},
)
