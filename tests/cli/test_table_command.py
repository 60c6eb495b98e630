"""berkson table"""

from pathlib import Path

from r_cases import REFERENCE

import berkson as library

BIRTHS = REFERENCE / "data" / "birthwt.csv"


def test_saved_models_give_the_table_that_python_gives(berkson):
    models = [library.fit(f"low ~ {terms}", BIRTHS) for terms in ("smoke", "smoke + lwt")]
    for model, name in zip(models, ("a.json", "b.json"), strict=True):
        model.save(name)
    options = "--crude", "--per", "lwt=10", "--label", "smoke=1=Yes", "--data", BIRTHS
    berkson("table", "a.json", "b.json", *options, "-o", "found.md")
    library.table(models, BIRTHS, True, {"smoke=1": "Yes"}, per={"lwt": 10}).save("expected.md")
    assert Path("found.md").read_bytes() == Path("expected.md").read_bytes()
    assert "Reference" in berkson("table", "a.json").stdout
