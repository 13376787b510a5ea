"""The C and C++ programs in native/, and our own C++ under a sanitizer. Warnings are errors."""

import subprocess
from pathlib import Path

import standin

ROOT = Path(__file__).parents[1]
NATIVE, FRONT = ROOT / "tests/native", ROOT / "allocbench/launch/front"
HEADERS = [*FRONT.glob("*.h"), *ROOT.glob("allocators/*.h")]


def built(name, sources, *options, sanitizer=None):
    compiler = (
        ["cc"] if sources[0].suffix == ".c" else ["c++", "-std=c++17", f"-I{ROOT}/allocators"]
    )
    checks = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"] if sanitizer else []
    strict = ["-Wall", "-Wextra", "-Werror", "-O1", "-foptimize-sibling-calls", "-pthread", *checks]

    def compile_into(out):
        subprocess.run(
            [*compiler, *strict, *sources, *options, "-ldl", "-o", out / name], check=True
        )

    inputs = [Path(__file__), *sources, *(HEADERS if compiler[0] == "c++" else ())]
    return standin.cached(f"{name}-{sanitizer or 'plain'}", inputs, compile_into) / name


def program(sanitizer=None):
    return built("program", [NATIVE / "program.c"], sanitizer=sanitizer)


def front_library(sanitizer):
    linking = f"-Wl,-Bsymbolic,--version-script={FRONT}/exports.map"
    options = ["-shared", "-fPIC", "-fvisibility=hidden", linking]
    return built("liballocbench.so", sorted(FRONT.glob("*.cpp")), *options, sanitizer=sanitizer)


def best_fit_model(sanitizer):
    return built("best_fit_test", [NATIVE / "best_fit_test.cpp"], sanitizer=sanitizer)


def without_random_addresses(*command):
    """ThreadSanitizer can't lay out its memory under the widest randomisation of newer kernels."""
    is_allowed = subprocess.run(["setarch", "-R", "true"], capture_output=True).returncode == 0
    return ["setarch", "-R"] * is_allowed + [*command]


if __name__ == "__main__":  # CI has a core to spare for this while pip installs
    standin.build(), standin.build_nvml(), program()
    for name in ("address", "thread"):
        front_library(name), program(name), best_fit_model(name)
