"""Whole processes: Berkson's commands against the scripts that people write instead."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.external import run
from benchmarks.needs import SCRATCH
from benchmarks.workload import Peer, Workload

GROUP = "Tables and commands"
NUMBERS = ["distance", "air_time", "dep_delay", "day"]
FACTORS = ["carrier", "origin", "dest", "month", "hour"]

BERKSON = "from berkson.cli import main; main()"

CANCER_SCRIPT = """
import pickle, sys
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

table = pd.read_csv(sys.argv[1])
model = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss"))
model.fit(table.drop(columns="diagnosis"), table["diagnosis"])
with open(sys.argv[2], "wb") as file:
    pickle.dump(model, file)
"""

FLIGHTS_FIT_SCRIPT = f"""
import pickle, sys
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

table = pd.read_csv(sys.argv[1], usecols={[*NUMBERS, *FACTORS, "late"]})
model = make_pipeline(
    make_column_transformer((OneHotEncoder(drop="first"), {FACTORS}), ("passthrough", {NUMBERS})),
    LogisticRegression(C=float("inf"), solver="newton-cholesky", tol=float(sys.argv[3])),
)
model.fit(table.drop(columns="late"), table["late"])
with open(sys.argv[2], "wb") as file:
    pickle.dump(model, file)
"""

FLIGHTS_PREDICT_SCRIPT = f"""
import pickle, sys
import pandas as pd

with open(sys.argv[1], "rb") as file:
    model = pickle.load(file)
risk = model.predict_proba(pd.read_csv(sys.argv[2], usecols={NUMBERS + FACTORS}))[:, 1]
pd.DataFrame({{"probability": risk, "class": risk >= 0.5}}).to_csv(sys.argv[3], index=False)
"""


@dataclass(frozen=True)
class Flights:
    path: Path
    table: Any


def scratch(name: str) -> Path:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    return SCRATCH / name


def cancer_file() -> Path:
    return Path(str(files("berkson.data") / "wdbc.csv"))


def cancer_command(path: Path) -> Any:
    options = ["--target", "diagnosis", "--penalty", "ridge", "-o", scratch("cancer.json")]
    return lambda: run(BERKSON, "fit", path, *options)


def cancer_script(path: Path) -> Any:
    return lambda: run(CANCER_SCRIPT, path, scratch("cancer.pickle"))


def flights_file() -> Flights:
    table = data.flights_table()
    # A destination with a flight or two separates, and then there is no optimum to compare.
    table = table[table.groupby("dest")["dest"].transform("size") >= 100]
    table.to_csv(scratch("flights.csv"), index=False)
    return Flights(scratch("flights.csv"), table)


def fit_command(flights: Flights) -> Any:
    options = ["--target", "late", "--features", ",".join(NUMBERS + FACTORS)]
    options += ["--categorical", "month,hour"]
    model = scratch("flights.json")
    return lambda: run(BERKSON, "fit", flights.path, *options, "-o", model, answer=model)


def fit_script(flights: Flights, tol: float) -> Any:
    model = scratch("flights.pickle")
    return lambda: run(FLIGHTS_FIT_SCRIPT, flights.path, model, tol, answer=model)


def predict_command(flights: Flights) -> Any:
    model, scores = fit_command(flights)().answer, scratch("ours.csv")
    return lambda: run(BERKSON, "predict", model, flights.path, "-o", scores, answer=scores)


def predict_script(flights: Flights) -> Any:
    model, scores = fit_script(flights, 1e-6)().answer, scratch("theirs.csv")
    return lambda: run(FLIGHTS_PREDICT_SCRIPT, model, flights.path, scores, answer=scores)


def flights_loss(flights: Flights, written: Path) -> float:
    """The log loss of a file of predictions, or of those that a saved model makes."""
    import pandas as pd
    from sklearn.metrics import log_loss

    scores = written if written.suffix == ".csv" else scratch("check.csv")
    if written.suffix == ".json":
        run(BERKSON, "predict", written, flights.path, "-o", scores)
    elif written.suffix == ".pickle":
        run(FLIGHTS_PREDICT_SCRIPT, written, flights.path, scores)
    return float(log_loss(flights.table["late"], pd.read_csv(scores)["probability"]))


ROW_FORMULA = "late ~ distance + air_time + dep_delay + C(month) + origin"


def some_flights() -> Any:
    return data.flights_table().sample(20_000, random_state=0)


def one_row_model(table: Any) -> Any:
    import berkson

    model, row = berkson.fit(ROW_FORMULA, table), table.iloc[:1]
    return lambda: model.predict(row)


def one_row_statsmodels(table: Any) -> Any:
    from statsmodels.formula.api import logit

    model, row = logit(ROW_FORMULA, table).fit(disp=False), table.iloc[:1]
    return lambda: model.predict(row)


def one_row_estimator(cancer: data.Data) -> Any:
    from berkson import LogisticRegression

    model, row = LogisticRegression().fit(*cancer), cancer[0][:1]
    return lambda: model.predict_proba(row)


def one_row_scikit_learn(cancer: data.Data) -> Any:
    from sklearn.linear_model import LogisticRegression

    model, row = LogisticRegression(solver="newton-cholesky").fit(*cancer), cancer[0][:1]
    return lambda: model.predict_proba(row)


WORKLOADS = [
    Workload(
        name="command-cancer",
        title="`berkson fit`, cancer file, ridge by cross-validation",
        group=GROUP,
        load=cancer_file,
        ours=cancer_command,
        peers=[Peer("pandas + scikit-learn script", cancer_script, threaded=False)],
        target=1,
        note="Whole processes, from the CSV file to a saved model, each with its default search.",
    ),
    Workload(
        name="command-fit",
        title="`berkson fit`, flights file",
        group=GROUP,
        load=flights_file,
        ours=fit_command,
        peers=[
            Peer(
                "pandas + scikit-learn script", fit_script, tolerances=[1e-4, 1e-6], threaded=False
            )
        ],
        objective=flights_loss,
        target=2,
        note="Whole processes, unpenalised, on destinations of 100 or more flights.",
    ),
    Workload(
        name="command-predict",
        title="`berkson predict`, flights file",
        group=GROUP,
        load=flights_file,
        ours=predict_command,
        peers=[Peer("pandas + scikit-learn script", predict_script, threaded=False)],
        objective=flights_loss,
        target=2,
        note="Whole processes, from a saved model and the CSV file to a CSV file of predictions.",
    ),
    Workload(
        name="one-row-model",
        title="one row through `model.predict`",
        group=GROUP,
        load=some_flights,
        ours=one_row_model,
        peers=[Peer("statsmodels", one_row_statsmodels, threaded=False)],
        target=5,
        note="A pandas frame of one flight; three numbers and two factors.",
    ),
    Workload(
        name="one-row-estimator",
        title="one row through `predict_proba`",
        group=GROUP,
        load=data.cancer,
        ours=one_row_estimator,
        peers=[Peer("scikit-learn", one_row_scikit_learn, threaded=False)],
        target=3,
        note="One row of the cancer data, as an array.",
    ),
]
