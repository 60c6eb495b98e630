import html
import json
import os
import re

import numpy as np
import pandas as pd
import pytest
from browser import chromium, needs_chromium
from r_cases import read_data
from scipy.special import expit

import berkson
from berkson.present.records import to_html

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "error::UserWarning", "ignore::berkson.SeparationWarning"
)

LEVELS = ["<b>白人</b>", '$x^2$ "q"', "אחר & مرحبا"]
EVENT, COLUMN = "</svg><script>1</script>", "年齢 $ <i>$"


def write(folder, formula, frame, options=None, **report_options):
    model = berkson.fit(formula, frame, **options or {})
    result = berkson.report(model, frame, folder / "report.html", **report_options)
    return model, result, (folder / "report.html").read_text(encoding="utf-8")


def simulated(rows, columns):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(y=2 * frame["x0"] + random.logistic(size=rows) > 0)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    frame = read_data("birthwt")[["low", "race", "age", "lwt"]]
    frame["race"] = frame["race"].map(dict(zip(["white", "black", "other"], LEVELS, strict=True)))
    frame["low"] = frame["low"].map({0: "_no", 1: EVENT})
    frame = frame.rename(columns={"age": COLUMN, "lwt": "a_long_name_" * 8})
    return write(
        tmp_path_factory.mktemp("awkward"), "low ~ .", frame, {"positive": EVENT}, threshold=0.3
    )


def test_the_page_holds_the_same_tables_as_the_result(awkward):
    model, result, page = awkward
    assert all(to_html([table]) in page for table in result.tables.values())
    assert all(html.escape(notice) in page for notice in result.notices)
    assert f"{model.coef['Intercept']:#.4g}" in page


def test_the_page_refers_to_nothing_outside_and_names_stay_text(awkward):
    page = awkward[2]
    assert not re.search(r"https?:|<script|<link|<img|<i>|<b>白|@import|src=", page)
    assert all(target.startswith("#") for target in re.findall(r'(?:href="|url\()([^")]*)', page))


def test_the_equation_gives_the_predictions_of_a_firth_model(tmp_path):
    frame = read_data("endometrial")
    model, _, page = write(tmp_path, "HG ~ NV + PI + EH", frame, resamples=10)
    lines = re.findall("<code>(.*)</code>", page.split('id="equation"')[1].split("</section>")[0])
    scores = frame.eval("".join(lines).removeprefix("score = "))
    np.testing.assert_allclose(expit(scores), model.predict(frame), rtol=1e-9)
    assert "separated by" in page.split('id="data"')[0] and "FLIC" in page


def test_the_code_on_the_page_makes_the_same_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated(200, 2).to_csv("study.csv", index=False)
    options = {"penalty": berkson.Penalty(0.5, strength=0.01, factors={"x1": 2})}
    *_, page = write(tmp_path, "y ~ .", tmp_path / "study.csv", options, resamples=10, seed=3)
    lines = re.findall("<code>(.*)</code>", page.split('id="reproduce"')[1])
    os.remove("report.html")
    exec(html.unescape("\n".join(lines)), {})
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == page
    assert str(tmp_path) not in page


def test_the_size_does_not_grow_with_the_rows_and_no_row_shows(tmp_path):
    small, large = simulated(1000, 1), simulated(50_000, 1)
    large.loc[7, "x0"] = 43.21987
    pages = [write(tmp_path, "y ~ x0", frame, resamples=10)[2] for frame in (small, large)]
    assert len(pages[1]) < 1.1 * len(pages[0])
    assert not re.search(r"[> ]43\.2\d*[< )]", re.sub(r"(?s)<svg.*?</svg>", "", pages[1]))


def test_a_thousand_columns_keep_the_full_equation_and_few_pictures(tmp_path):
    options = {"penalty": berkson.Penalty(0, strength=1.0)}
    *_, page = write(tmp_path, "y ~ .", simulated(60, 1000), options, resamples=3, folds=3)
    assert all(f" * x{column}</code>" in page for column in range(1000))
    assert page.count("<svg") < 20 and len(page) < 600_000


def test_a_multinomial_model(tmp_path):
    *_, page = write(tmp_path, "Sat ~ Infl", read_data("housing"), {"counts": "Freq"}, resamples=10)
    assert "Observed class by most probable class" in page and "score of Medium" in page
    assert "Net benefit" not in page and "is compared with “High”" in page


def test_a_penalised_multinomial_model_names_no_baseline(tmp_path):
    options = {"counts": "Freq", "penalty": berkson.Penalty(strength=0.001)}
    *_, page = write(tmp_path, "Sat ~ Infl", read_data("housing"), options, resamples=3, folds=3)
    assert "None is a baseline" in page and "colon is compared" not in page


def test_the_summary_leaves_the_layout_of_the_file_to_the_data_section(tmp_path):
    path = tmp_path / "study.csv"
    path.write_text("A study\n\n" + simulated(40, 2).to_csv(index=False))
    summary, rest = write(tmp_path, "y ~ .", path, resamples=10)[2].split('id="data"')
    assert "The sample is small" in summary
    assert "as the header" in rest and "as the header" not in summary


def test_the_data_file_is_never_overwritten(tmp_path):
    path = tmp_path / "study.csv"
    simulated(50, 1).to_csv(path, index=False)
    with pytest.raises(berkson.InputError, match="input"):
        berkson.report(berkson.fit("y ~ x0", path), path, path)


# The report forbids scripts, so the measuring is done from a page that frames it.
MEASURE = """<meta charset="utf-8"><pre id="out"></pre><script>
const iframes = document.getElementsByTagName("iframe");
onload = () => out.textContent = JSON.stringify(Array.from(iframes, f => {
  const all = selector => Array.from(f.contentDocument.querySelectorAll(selector));
  const root = f.contentDocument.documentElement;
  return {
    overflow: root.scrollWidth - root.clientWidth,
    scrolling: all(".table").filter(t => t.scrollWidth > t.clientWidth).length,
    pictures: all("svg").map(svg => svg.getBoundingClientRect().width),
    labels: all("svg text").map(text => text.textContent),
    cells: all("td, th").map(cell => cell.textContent.trim()),
    foreign: all("script, i").length,
  };
}));
</script>"""


@needs_chromium
def test_in_a_browser_the_page_fits_a_phone_and_a_desk(awkward, tmp_path):
    frames = (
        f'<iframe width={w} srcdoc="{html.escape(awkward[2])}"></iframe>' for w in (375, 1200)
    )
    dump = chromium(tmp_path, MEASURE + "".join(frames), "--dump-dom")
    phone, desk = json.loads(html.unescape(re.search('(?s)<pre id="out">(.*?)</pre>', dump)[1]))
    assert phone["overflow"] == desk["overflow"] == desk["scrolling"] == desk["foreign"] == 0
    assert len(desk["pictures"]) == 10 and min(phone["pictures"]) > 150
    assert {*LEVELS, COLUMN} <= set(desk["labels"]) and {*LEVELS, EVENT} <= set(desk["cells"])


@needs_chromium
def test_in_a_browser_the_page_prints_on_a_few_sheets(awkward, tmp_path):
    chromium(tmp_path, awkward[2], f"--print-to-pdf={tmp_path / 'report.pdf'}")
    assert 4 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 10
