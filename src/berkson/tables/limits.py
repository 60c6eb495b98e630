"""Sizes past which input is refused at once. Each is far above real use."""

from berkson.errors import InputError

FORMULA_CHARACTERS = 1_000_000  # room to list every column of a gene expression table
EXPRESSION_CHARACTERS = 2_000
NESTING = 50
TERMS = 100_000
EXPANSION_STEPS = 150_000  # products of terms worked out for *, :, / and **
INTERACTION_ORDER = 8
DEGREE = 20  # of a polynomial, and the number of knots of a spline
LEVELS = 5_000_000
LABELS = 100_000  # that are listed of an outcome, of clusters, or of what looks like identifiers
UNPENALISED_LEVELS = 2_000  # in all the large factors, which could be absorbed instead
RANDOM_EFFECTS = 50  # slopes in one random term
CLASSES = 1_000
ORDERED_CLASSES = 1_000_000
PARAMETERS = 10_000  # unpenalised: a fit holds several square matrices of this order, 0.8 GB each
COLUMNS = 20_000_000
GRID_COLUMNS = 1_000_000  # of crosses that have a column for every possible combination
NAMED_COLUMNS = 100_000  # past this, names are made on demand and coefficients are saved packed
SPARSE_COLUMNS = 50_000_000
DERIVED_CELLS = 1_000_000_000  # rows x numbers that a formula adds to those in the table
MODEL_FILE_BYTES = 500_000_000


def refuse_past(limit: int, size: float, what: str, remedy: str = "") -> None:
    if size > limit:
        raise InputError(
            f"Too many {what}: {size:,.0f}, and the limit is {limit:,}. {remedy}".strip()
        )
