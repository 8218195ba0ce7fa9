"""Optional dependencies. One that is missing is reported with the extra that installs it."""

from importlib.util import find_spec

from safebo.errors import SafeBOError


class MissingExtraError(SafeBOError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, user: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise MissingExtraError(
            f"{user} needs safebo's extra `{extra}`, as {missing[0]} cannot be imported. "
            f'In a clone of safebo, run: pip install ".[{extra}]"'
        )
