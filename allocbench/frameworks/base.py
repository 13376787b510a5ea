"""What a framework declares: its default, its candidates, and a recipe for each allocator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from allocators import Spec, SpecError, Unsupported


@dataclass(frozen=True)
class Snippet:
    """Lines to paste, in `shell`, `python` or `cpp`."""

    framework: str
    language: str
    code: str
    caveats: list[str]
    build: str | None = None
    """For C++, the shell line that builds `app.cpp`. The code ends with it too."""


@dataclass(frozen=True)
class Recipe:
    """How a framework deploys one backend."""

    language: str
    lines: Callable[[Spec], list[str]]
    caveats: Callable[[Spec], list[str]]
    settings: tuple[str, ...] = ()
    """The settings that the lines can express."""
    variables: Callable[[Spec], dict[str, str]] | None = None
    """The environment that does the same, where the framework reads one."""
    wrapper_seconds: float = 0
    """What the framework adds to each call of an allocator that was timed without it."""
    shown_by: Callable[[Spec], str | None] | None = None
    """The `Kind` of driver call that a program must make if the setting has taken effect."""
    build: str | None = None
    needs_edit: bool = False
    """Only the snippet deploys it, so neither `exec` nor `trial` can."""


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    default: str
    """The spec that it uses when it is left alone."""
    recipes: Mapping[str, Recipe]
    """By the backend's name."""
    offers: tuple[str, ...] = ()
    """The candidates that it brings, plain ones first. `{1.1}` is 1.1 times the requested peak."""
    trials: tuple[str, ...] = ()
    """The candidates that `trial` runs a program under, the likeliest to help first."""
    library: str = ""
    """Part of the path of a shared library that only a process with this framework loads."""
    in_use: str = ""
    """A Python expression for its current allocator, which shows if a program replaces ours."""
    parse: Callable[[str], Spec] = Spec.parse
    """A framework whose allocator is no backend of ours reads its own specs."""
    builds: Mapping[str, str] = field(default_factory=dict)
    """By the backend's name: the `build` that its programs get, if that is not the default."""

    def as_built(self, allocator: str) -> str:
        """Returns the spec of the same allocator as this framework's programs get it."""
        name, _, settings = allocator.partition(":")
        if name not in self.builds or "build=" in settings:
            return allocator
        return f"{name}:build={self.builds[name]}{',' * bool(settings)}{settings}"

    def shown_by(self, allocator: str) -> str | None:
        recipe = self.recipe(allocator)
        return recipe.shown_by(self.parse(allocator)) if recipe and recipe.shown_by else None

    def recipe(self, allocator: str) -> Recipe | None:
        """Returns the recipe for a spec, or None if this framework can't deploy it."""
        try:
            spec = self.parse(allocator)
        except (SpecError, Unsupported):  # a stored run may name a backend that isn't installed
            return None
        found = self.recipes.get(spec.name)
        return found if found and spec.settings.keys() <= set(found.settings) else None

    def snippet(self, allocator: str) -> Snippet | None:
        if (recipe := self.recipe(allocator)) is None:
            return None
        spec = self.parse(allocator)
        build = ["", f"// Build: {recipe.build}"] if recipe.build else []
        code = "\n".join([*recipe.lines(spec), *build]) + "\n"
        return Snippet(self.name, recipe.language, code, recipe.caveats(spec), recipe.build)

    def environment(self, allocator: str) -> dict[str, str] | None:
        """Returns the variables that set this framework's own option, or None if it has none."""
        recipe = self.recipe(allocator)
        return recipe.variables(self.parse(allocator)) if recipe and recipe.variables else None
