"""Format 1 of the model file, as types. They validate a file and generate its JSON Schema.

The format is a promise. These types and every record that they hold may gain a field with a
default, but no field may be renamed, removed or given another meaning: that needs a new version,
with this one still readable. A test holds the published schema and old files to the types.
"""

from typing import Annotated, Any, Literal

import msgspec

from berkson.inference.records import Statistics
from berkson.model.penalised import PenaltyRecord
from berkson.model.settings import Settings
from berkson.tables.recipe.recipe import Recipe, RowAccount
from berkson.tables.record import Record

NAME = "berkson-model"
VERSION = 1

# JSON has no infinity or NaN.
Number = float | Literal["inf", "-inf"] | None
# By class (the event alone if there are two), then by column.
Numbers = dict[str, dict[str, Number]]
Finite = dict[str, dict[str, float]]


def _about(text: str) -> msgspec.Meta:
    return msgspec.Meta(description=text)


class Separated(Record, frozen=True):
    """The data are separated, so maximum likelihood has no finite estimate for some columns."""

    complete: bool
    n_rows: int
    signs: Annotated[Numbers, _about("Toward which infinity each such column goes; null: either.")]
    direction: Annotated[Finite, _about("Moves the separated rows by 1 or more, and no others.")]
    finite_part: Annotated[Finite | None, _about("Scores those others, in the limit.")] = None


class Profile(Record, frozen=True):
    """95% profile penalised-likelihood limits and p-values of a Firth fit."""

    lower: Numbers
    upper: Numbers
    p: Numbers


class Relation(Record, frozen=True):
    """In every training row, an aliased column equalled this sum of other columns."""

    weights: dict[str, float]
    tolerance: Annotated[float, msgspec.Meta(ge=0)]


class Estimability(Record, frozen=True):
    """What tells whether the data determine a risk or an effect."""

    relations: Annotated[dict[str, Relation], _about("By aliased column.")]
    means: Annotated[list[float], _about("The intercept's 0, then each column's.")]
    scales: Annotated[list[float], _about("Likewise: 1, then the standard deviations.")]


class ModelFile(Record, frozen=True, kw_only=True):
    """A logistic regression model fitted by Berkson."""

    format: Literal["berkson-model"]
    version: Literal[1]
    written_by: str
    checksum: Annotated[str, _about("SHA-256 of the rest of the file in canonical form.")]
    settings: Annotated[Settings, _about("The arguments of fit(), enough to fit again.")]
    event: Annotated[str | None, _about("The class that is modelled; null if there are several.")]
    method: Literal["ml", "firth", "ridge", "lasso", "elastic net"]
    notices: tuple[str, ...] = ()
    coefficients: Annotated[Numbers, _about("By class, then column. null: aliased or no limit.")]
    scoring_coefficients: Annotated[
        Finite, _about("Where predictions use another value than the coefficient.")
    ]
    standard_errors: Annotated[Numbers | None, _about("For people; not read back.")] = None
    aliased: dict[str, tuple[str, ...]]
    separation: Separated | None = None
    profile: Profile | None = None
    statistics: Statistics
    rows: RowAccount
    penalty: PenaltyRecord | None = None
    recipe: Recipe
    covariance_root: Annotated[
        list[list[float]] | None,
        _about("R, where the covariance is R R'. For each class: the intercept, then the columns."),
    ] = None
    covariance_null_root: Annotated[
        list[list[float]] | None,
        _about("Likewise, the model's own variance where a robust covariance has none."),
    ] = None
    error_df: Annotated[float, msgspec.Meta(gt=0)] | None = None
    estimability: Estimability | None = None
    averages_unseen_levels: bool = False
    refuses_blank_rows: bool = False


def schema() -> dict[str, Any]:
    generated = msgspec.json.schema(ModelFile)
    for definition in generated["$defs"].values():
        if "description" in definition:  # the rest of a docstring is about the code
            definition["description"] = definition["description"].splitlines()[0]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}


if __name__ == "__main__":
    print(msgspec.json.format(msgspec.json.encode(schema())).decode())
