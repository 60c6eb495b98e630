"""The options of `berkson fit` that describe a survey's design."""

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from berkson.cli.options import Data, option, split_names
from berkson.errors import InputError

if TYPE_CHECKING:
    from berkson.model.survey_design import Survey

Strata = Annotated[str | None, option("COLUMN", "A survey's strata.")]
Psu = Annotated[str | None, option("COLUMN", "A survey's primary sampling units.")]
Fpc = Annotated[str | None, option("COLUMN", "Each stratum's units, or the share sampled.")]
Domain = Annotated[str | None, option("CONDITION", 'A survey\'s subpopulation, as in "age >= 20".')]
Replicates = Annotated[
    list[str] | None, option("A,B", 'Columns of replicate weights, or a pattern such as "rep*".')
]
Scale = Annotated[float | None, option("C", "Multiplies the replicates' squared deviations.")]
Mse = Annotated[bool, option(None, "Measure replicates from the full estimate.", "--mse")]
Lonely = Annotated[
    Literal["fail", "certainty", "adjust"], option(None, "What to do with a stratum of one unit.")
]


def survey_of(
    data: Data,
    weights: str | None,
    replicates: list[str] | None,
    lonely: Any,
    design: dict[str, Any],
) -> "Survey | None":
    """None unless some option beside --weights is given."""
    if not (replicates or lonely != "fail" or any(design.values())):
        return None
    from berkson.model.survey_design import Survey

    names: list[str] = []
    for text in replicates or ():
        if data.has(text) or not set(text) & set("*?["):
            names += split_names([text], data)
        elif found := [name for name in data.names if fnmatchcase(name, text)]:
            names += [name for name in found if not weights or name != data.resolve(weights)]
        else:
            raise InputError(f"No column matches {text!r}. {data.listing()}")
    return Survey(weights, replicates=tuple(names), lonely=lonely, **design)
