"""Control characters in users' text never reach the terminal."""

import io

import pytest
from rich.text import Text

from ilstd_lab import terminal
from ilstd_lab.escaping import Escaping
from tests.support.programs import ilstd_command

NAME, SHOWN = "t\x1b[2J\x9b\x07emp", r"t\x1b[2J\x9b\x07emp"


@pytest.mark.parametrize("predict", [f"{NAME},other", "absent"])
def test_a_columns_name_is_escaped_in_results_and_errors(tmp_path, predict):
    rows = [f"{NAME},other", *(f"{n % 7},{n % 5}" for n in range(200))]
    (log := tmp_path / "log.csv").write_text("\n".join(rows), "utf-8")
    options = "--predict", predict, "--gamma", 0.5
    done = ilstd_command("replay", log, *options, status=int(predict == "absent"))
    output = done.stdout + done.stderr
    assert r"t\x1b[2J" in output and not set(output) & set("\x1b\x9b\x07")


def test_a_terminal_gets_styles_but_not_the_texts_own_codes():
    screen = io.StringIO()
    console = terminal.Console(
        file=Escaping(screen), force_terminal=True, markup=False, highlight=False
    )
    console.print(terminal.table([NAME], [[NAME]]), Text("\x1b[2J"))
    assert screen.getvalue().count(SHOWN) == 2
    assert "\x1b[1m" in screen.getvalue() and "\x1b[2J" not in screen.getvalue()
