import pytest

from matinee_workflows.cli.output import print_message, print_table

BIDI_CONTROLS = [0x061C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]


@pytest.mark.parametrize("code_point", [*BIDI_CONTROLS, 0x2028, 0x2029], ids=hex)
def test_output_escapes_bidirectional_controls_and_line_separators(code_point, capsys):
    title = f"Amélie{chr(code_point)}"
    print_table(["title"], [[title]])
    print_message(title)
    for stream in capsys.readouterr():
        assert f"Amélie\\u{code_point:04x}" in stream
