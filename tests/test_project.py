"""The linters, and the board's test of itself."""

import subprocess

import pytest

from support.programs import TOP, build


@pytest.mark.everything
@pytest.mark.parametrize("linter", ["layout", "clang-format", "clang-tidy", "shellcheck", "flake8", "mypy"])
def test_lint(linter):
    build("native")
    assert subprocess.run([TOP / "tests/lint", "--only", linter]).returncode == 0


@pytest.mark.long
def test_the_board_passes_its_selftest():
    build("arm64")
    assert subprocess.run([TOP / "tests/board/test/selftest"]).returncode == 0


@pytest.mark.parametrize("path, text, problem", [
    ("common/base/new.c", '#include "common/store/store.h"\n', "comes later"),
    ("daemon/capture/samples/new.c", '#include "daemon/trigger/gate.h"\n', "comes later"),
    ("daemon/trigger/new.c", '#include "daemon/worker/model/images.h"\n', "another program"),
    ("client/new.c", "", "none of the folders"),
    ("client/views/new.c", "struct taken {\n};\n", "the type taken"),
    ("client/views/new.c", "int *take(int a,\n\t  int b)\n{\n}\n", "the function take"),
])
def test_the_layout_is_enforced(tmp_path, path, text, problem):
    for name, content in ((path, text), ("daemon/runtime/old.c", "struct taken {\n};\n\nvoid take(void)\n{\n}\n")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    done = subprocess.run([TOP / "tests/lint_layout.py", path], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and problem in done.stderr
