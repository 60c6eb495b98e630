import pytest
from typer.testing import CliRunner

from berkson.cli import console
from berkson.cli.app import app


@pytest.fixture
def berkson(tmp_path, monkeypatch):
    """Run the command in a scratch folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, input=None):
        monkeypatch.setattr(console, "_said", set())
        result = CliRunner().invoke(
            app, [str(argument) for argument in arguments], input=input, catch_exceptions=False
        )
        assert result.exit_code == status, result.stderr
        return result

    return run
