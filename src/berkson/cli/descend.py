"""berkson descend"""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from berkson.cli import options
from berkson.cli.console import notify, print_document, print_json
from berkson.cli.options import Json, Names, formula_for, option, reads_data, split_names
from berkson.data import BREAST_CANCER
from berkson.errors import InputError

if TYPE_CHECKING:
    from berkson.cli.descent_run import Examples
    from berkson.tables.sample import Sample

    DataOrShipped = Any
else:
    DataOrShipped = Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            show_default=False,
            help="Any file that `fit` reads. Without one, the shipped breast cancer data.",
        ),
    ]

EXAMPLES = [
    "berkson descend",
    "berkson descend data.csv --target outcome --features age,weight --batch-size 32",
    "berkson descend --learning-rate 0.03 --no-standardize --max-iter 1000000",
]

SHIPPED_FEATURES = ["mean_radius", "worst_concave_points"]
PICTURES = ["cost", "boundary", "paths", "sigmoid", "log-loss", "convexity"]


@reads_data
def descend(
    data: DataOrShipped = str(BREAST_CANCER),
    target: options.Target = None,
    features: options.Features = None,
    exclude: options.Exclude = None,
    categorical: options.Categorical = None,
    positive: options.Positive = None,
    weights: Annotated[str | None, option("COLUMN", "A weight for each row.")] = None,
    batch_size: Annotated[
        int | None, option("N", "The rows in a step, if not all; 1 is per-sample descent.")
    ] = None,
    learning_rate: Annotated[
        str, option("R", "A number for the textbook's steps; auto tunes them.")
    ] = "auto",
    max_iter: Annotated[
        int | None, option("N", "The most epochs.", "--max-iter", "--epochs")
    ] = None,
    tol: Annotated[float | None, option("T", "When to stop; 0 runs every epoch.")] = None,
    inverse_strength: Annotated[
        float, option("C", "The inverse of the penalty's strength.", "--C", "-C")
    ] = math.inf,
    l1_ratio: Annotated[float, option("R", "0 for ridge, 1 for the lasso.")] = 0.0,
    intercept: Annotated[bool, option(None, "Fit an intercept.")] = True,
    standardize: Annotated[bool, option(None, "Step as if on standardised columns.")] = True,
    shuffle: Annotated[bool, option(None, "Reorder the rows in each epoch.")] = True,
    start: Annotated[
        Literal["zero", "uniform"], option(None, "Start at 0, or at random in [0, 1).")
    ] = "zero",
    test_size: Annotated[float, option("SHARE", "The share of rows held out; may be 0.")] = 0.2,
    seed: Annotated[int, option("N", "The seed for the split, the start and the order.")] = 0,
    output: Annotated[Path, option("DIR", "The folder for the pictures.", "--output", "-o")] = Path(
        "berkson-descent"
    ),
    pictures: Annotated[bool, option(None, "Save pictures of the fit.")] = True,
    as_json: Json = False,
) -> None:
    """Fit by gradient descent, and draw how it went.

    Prints the accuracy on training and test rows, and the distance from the exact optimum.
    Two features also get their decision boundary and the paths over the cost's contours.
    """
    import numpy as np

    from berkson.cli.descent_run import DescentReport
    from berkson.estimators.descent import GradientDescentClassifier
    from berkson.output import check_folder, written_together

    if l1_ratio and inverse_strength == math.inf:
        raise InputError("--l1-ratio needs a penalty: give --C.")
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")
    model = GradientDescentClassifier(
        batch_size=batch_size,
        learning_rate=_rate(learning_rate),
        max_iter="auto" if max_iter is None else max_iter,
        tol="auto" if tol is None else tol,
        C=inverse_strength,
        l1_ratio=l1_ratio,
        fit_intercept=intercept,
        standardize=standardize,
        shuffle=shuffle,
        random_state=seed,
    )
    if pictures:
        output = output.expanduser()
        check_folder(output, [f"{name}.png" for name in PICTURES], data.paths)
    data.options = replace(data.options, categorical=tuple(split_names(categorical, data)))
    sample = _sample(data, target, features, exclude, weights, positive)
    train, test = _split(sample, test_size, seed)

    n_classes = sample.outcome.n_classes
    shape = (n_classes if n_classes > 2 else 1, train.X.shape[1] + intercept)
    initial = np.random.default_rng(seed).random(shape) * (start == "uniform")
    slopes, intercepts = (initial[:, :-1], initial[:, -1]) if intercept else (initial, None)
    model.fit(train.X, train.y, slopes, intercepts, train.weights)
    distance = model.distance_from_optimum(train.X, train.y, train.weights)

    run = DescentReport(model, distance, sample, train, test)
    with written_together():
        saved = run.save_pictures(output) if pictures else []
    if as_json:
        print_json(run.as_dict() | {"pictures": [path.name for path in saved]})
    else:
        print_document(run.document())
    if saved:
        notify(f"Wrote {', '.join(path.name for path in saved)} in {output}.")


def _rate(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise InputError(f"--learning-rate must be a number or auto, not {text!r}.") from None


def _sample(
    data: Any,
    target: str | None,
    features: Names,
    exclude: Names,
    weights: str | None,
    positive: str | None,
) -> "Sample":
    from berkson.model.wording import left_out_sentence
    from berkson.tables.recipe.recipe import Roles
    from berkson.tables.sample import make_sample

    if target is None and BREAST_CANCER in map(Path, data.paths):
        target = "diagnosis"
        if not (features or exclude):
            features = SHIPPED_FEATURES
            notify("Using two features of the breast cancer data; --target diagnosis uses all 30.")
    formula = formula_for(data, target, features, exclude, [weights] if weights else [])
    sample = make_sample(formula, data, Roles(weights=weights), positive)
    notify(*sample.notices)
    if sample.account.left_out:
        notify(left_out_sentence(sample.account))
    if not sample.X.shape[1]:
        raise InputError("There is no predictor that varies. Name some with --features.")
    return sample


def _split(sample: "Sample", test_size: float, seed: int) -> "tuple[Examples, Examples | None]":
    import numpy as np
    from scipy import sparse
    from sklearn.model_selection import train_test_split

    from berkson.cli.descent_run import Examples
    from berkson.engine.arrays import runs

    X, y, weights = sample.X, sample.y.astype(int), sample.case_weights
    if not 0 <= test_size < 1 or len(y) - math.ceil(test_size * len(y)) < 2:
        raise InputError(
            f"--test-size must be at least 0 and leave training rows, not {test_size}."
        )
    if not sparse.issparse(X) and X.shape[1] > 4 * (X.numeric.shape[1] + len(X.terms)):
        parts = runs(len(y), 1 + 2**20 // X.shape[1])
        X = sparse.vstack([sparse.csr_array(X[rows].toarray()) for rows in parts], "csr")
    elif not sparse.issparse(X):
        X = X.toarray()
    if not test_size:
        return Examples(X, y, weights), None
    positions = train_test_split(np.arange(len(y)), test_size=test_size, random_state=seed)
    train, test = (
        Examples(X[at], y[at], None if weights is None else weights[at]) for at in positions
    )
    if absent := set(y.tolist()).difference(train.y.tolist()):
        name = sample.outcome.classes[min(absent)]
        raise InputError(f"No training row has the class {name!r}. Lower --test-size.")
    return train, test
