"""JAX: the allocators of XLA's client. They are no backends of ours, so only `exec` and `trial`
can use them, on the user's own program."""

from allocators import Allocator, Spec
from allocators.settings import flag, name_of, one_of, parse_settings, unknown
from allocbench.frameworks.base import Framework, Recipe

_PARSERS = {"allocator": one_of("bfc", "cuda_async", "vmm", "platform"), "preallocate": flag}
_SHOWN_BY = {"cuda_async": "STREAM_ORDERED", "vmm": "MAPPED", "platform": "PLAIN"}


def _parse(text: str) -> Spec:
    if name_of(text) != "jax":
        raise unknown("allocator", name_of(text), ["jax"], " of JAX")
    return Spec(text, Allocator, parse_settings(text, _PARSERS))


def _variables(spec: Spec) -> dict[str, str]:
    settings = {"allocator": "bfc", "preallocate": True, **spec.settings}
    return {f"XLA_PYTHON_CLIENT_{key.upper()}": str(v).lower() for key, v in settings.items()}


def _caveats(spec: Spec) -> list[str]:
    grows = "The pool grows in pieces, so a program that needs most of the GPU may fragment it."
    return [grows] * (spec.settings.get("preallocate") is False)


FRAMEWORK = Framework(
    name="jax",
    title="JAX",
    default="jax",
    recipes={
        "jax": Recipe(
            "shell",
            lambda spec: [f"export {name}={value}" for name, value in _variables(spec).items()],
            _caveats,
            tuple(_PARSERS),
            _variables,
            shown_by=lambda spec: _SHOWN_BY.get(spec.settings.get("allocator", "")),
        )
    },
    trials=(
        "jax:preallocate=false",
        "jax:allocator=cuda_async,preallocate=false",
        "jax:allocator=cuda_async",
    ),
    library="xla_cuda_plugin",
    parse=_parse,
)
