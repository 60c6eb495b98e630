"""The errors and warnings that users may want to catch."""


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


class ConvergenceError(RuntimeError):
    """A fit stopped short of its optimum, so there is no result to trust."""


class SeparationWarning(UserWarning):
    """The predictors separate the classes, so the likelihood has no finite maximum."""
