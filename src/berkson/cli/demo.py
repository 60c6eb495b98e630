"""berkson demo"""

from pathlib import Path
from typing import Annotated

from berkson.cli.console import notify, print_document
from berkson.cli.options import option
from berkson.errors import InputError

EXAMPLES = ["berkson demo", "berkson demo -o tour"]

Folder = Annotated[Path, option("DIR", "The folder to write to.", "--output", "-o")]


def demo(output: Folder = Path("demo")) -> None:
    """Fit, validate and report on breast cancer data.

    Fits cross-validated ridge to the data that ships with Berkson, and writes the data, the model,
    its predictions, the report and a picture of a decision boundary.
    """
    import berkson
    from berkson.data import BREAST_CANCER
    from berkson.output import check_folder, write_text, written_together

    # Every name starts with the data's, so that a model.json of the user's own is never replaced.
    endings = (".csv", "-model.json", "-predictions.csv", "-report.html", "-boundary.png")
    folder = output.expanduser()
    paths = [folder / f"wdbc{ending}" for ending in endings]
    check_folder(folder, [path.name for path in paths])
    copy, saved, predictions, page, picture = paths
    data, text = BREAST_CANCER, BREAST_CANCER.read_text(encoding="utf-8")
    if copy.exists() and copy.read_bytes() != text.encode():
        raise InputError(f"{copy} is not the demo's own file. Choose another folder with -o.")
    folder.mkdir(parents=True, exist_ok=True)
    model = berkson.fit("diagnosis ~ .", data, positive="malignant", penalty="ridge")
    with written_together():
        write_text(copy, text)
        model.save(saved)
        write_text(predictions, model.predict(data).to_csv(index=False, lineterminator="\n"))
        _draw_boundary(data, picture)
        result = berkson.report(
            model, data, page, resamples=20, repeats=1, title="Is a breast mass malignant?"
        )
    print_document(result.headline())
    print("\nWrote:", *paths, sep="\n  ")
    notify("Next, with your own data: berkson fit data.csv --target outcome --report report.html")


def _draw_boundary(data: Path, path: Path) -> None:
    import berkson
    from berkson.output import writing
    from berkson.plot import style
    from berkson.plot.boundary import decision_boundary

    model = berkson.fit("diagnosis ~ worst_radius + worst_concave_points", data, "malignant")
    ax = decision_boundary(model, data, ax=style.offscreen_axes())
    ax.set_title("Decision boundary of a model on two of the 30 columns")
    with writing(path) as file:
        style.save(ax, file, format="png", dpi=150)
