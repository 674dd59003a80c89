"""The linters, and the board's test of itself."""

import subprocess

import pytest

from support.programs import TOP, build


@pytest.mark.everything
@pytest.mark.parametrize("linter", ["clang-format", "clang-tidy", "shellcheck", "flake8", "mypy"])
def test_lint(linter):
    build("native")
    assert subprocess.run([TOP / "tests/lint", "--only", linter]).returncode == 0


@pytest.mark.long
def test_the_board_passes_its_selftest():
    build("arm64")
    assert subprocess.run([TOP / "tests/board/test/selftest"]).returncode == 0
