import export_targets as targets
import numpy as np
import pytest

ENGINES = ["sqlite", "duckdb", "postgres"]


@pytest.fixture(scope="session")
def postgres():
    if targets.INITDB is None:
        pytest.skip("PostgreSQL is not installed")
    with targets.postgres_server() as connection:
        yield connection


@pytest.fixture(params=[*ENGINES, *(f"portable-{engine}" for engine in ENGINES), "onnx", "py"])
def target(request):
    return request.param


@pytest.fixture
def scored(target, tmp_path, request):
    """Exports a model, and scores a frame with the file."""
    engine = target.removeprefix("portable-")

    def score(model, frame):
        if engine not in ENGINES:
            model.export(path := tmp_path / f"model.{target}")
            return (targets.by_onnx if target == "onnx" else targets.by_python)(path, frame)
        model.export(path := tmp_path / "model.sql", engine if engine == target else None)
        server = request.getfixturevalue("postgres") if engine == "postgres" else None
        return targets.by_sql(path, frame, engine, server)

    return score


@pytest.fixture
def agrees(scored):
    """Asserts that the export gives the model's probabilities, and none where it gives none."""

    def check(model, frame, rtol=1e-9):
        expected = model.predict(frame).to_numpy().reshape(len(frame), -1)
        found = np.reshape(scored(model, frame), expected.shape)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
        if model.groups is None:
            np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-300)
        return expected

    return check
