"""The errors and warnings that users may want to catch."""


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


class ConvergenceError(RuntimeError):
    """A fit stopped short of its optimum, so there is no result to trust."""


class SeparationWarning(UserWarning):
    """The predictors separate the classes, so the likelihood has no finite maximum."""


def install_hint(extra: str) -> str:
    """Berkson is on no registry. The double quotes work in every shell, as single ones do not."""
    return f'To install it, run pip install ".[{extra}]" in your clone of Berkson.'
