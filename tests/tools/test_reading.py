import base64
import io
import os
import re
import sys

import pytest
from PIL import Image

from langchain_agent_skills import DirectorySource, SkillToolkit
from tests.support import use, write_skill

GUESSED = "[This file is not UTF-8. It was read as Windows-1252, which is a guess.]\n"
TEXT = "Café prices, naïve résumés and a 5 € fee are all listed on the first line.\nThe second line is plain.\n"


@pytest.fixture
def library(tmp_path):
    (tmp_path / "secret.txt").write_text("SECRET")
    files = {"forms.md": "Forms.", "a/b/c/d.xyz": "Deep.", "scripts/check.py": "pass", ".env": "SECRET"}
    folder = write_skill(tmp_path / "skills/pdf", files=files)
    write_skill(tmp_path / "skills/other", files={"references/x.md": "Other's."})
    write_skill(tmp_path / "skills/hidden", files={"x.md": "SECRET"})
    write_skill(folder / "inner-hidden", files={"x.md": "SECRET"})
    write_skill(folder / "inner", files={"x.md": "Inner's."})
    (folder / "leak.md").symlink_to(tmp_path / "secret.txt")
    (folder / "to-env.md").symlink_to(folder / ".env")
    (folder / "to-hidden.md").symlink_to(folder / "inner-hidden/x.md")
    (folder / "up").symlink_to(tmp_path / "skills/hidden")
    (folder / "alias.md").symlink_to(folder / "forms.md")
    return folder


@pytest.fixture
def toolkit(library):
    return SkillToolkit(DirectorySource(library.parent).filtered(lambda skill, _: "hidden" not in skill.name))


def read(toolkit, name, **more):
    return use(toolkit, "read_skill_resource", skill_name="pdf", resource_name=name, **more)


def test_loading_lists_resources_and_scripts(toolkit):
    assert use(toolkit, "load_skill", skill_name="pdf").text == (
        '<skill_instructions name="pdf">\nDo it.\n</skill_instructions>\n'
        "Resources, for read_skill_resource:\n- alias.md\n- forms.md\n- a/b/c/d.xyz\n"
        "Scripts, for run_skill_script. Put real values in place of each <...>:\n- scripts/check.py\n"
        '  {"name": "run_skill_script", "arguments": {"skill_name": "pdf", "script_name": "scripts/check.py", '
        '"args": []}}\nNow take the next step. To run a script, reply with the tool call only.'
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("FORMS.md", "Forms."),
        ("./forms", "Forms."),
        ("{baseDir}/forms.md", "Forms."),
        ("alias.md", "Forms."),
        ("a\\b\\c\\d.xyz", "Deep."),
        ("d.xyz", "Deep."),
        ("scripts/check", "pass"),
        ("a/", "a/b/c/d.xyz"),
        ("../other/references/x.md", "Other's."),
        ("../pdf/forms.md", "Forms."),
        ("inner/x.md", "Inner's."),
    ],
)
def test_paths_as_authors_write_them(toolkit, name, text):
    assert read(toolkit, name).text == text


def test_absolute_paths_as_the_instructions_show_them(toolkit, library):
    assert read(toolkit, f"{library}/forms.md").text == "Forms."
    assert read(toolkit, f"{library}/../other/references/x.md").text == "Other's."
    assert read(toolkit, f"{library}/../../secret.txt").status == "error"


@pytest.mark.parametrize(
    "name",
    [
        "../../secret.txt",
        "leak.md",
        "up/x.md",
        "../hidden/x.md",
        "inner-hidden/x.md",
        ".env",
        "to-env.md",
        "to-hidden.md",
        "..",
    ],
)
def test_every_other_way_out_is_refused(toolkit, name):
    message = read(toolkit, name)
    assert message.status == "error"
    assert "SECRET" not in message.text


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("load_skill", {"skill_name": "{}"}),
        ("read_skill_resource", {"skill_name": "{}", "resource_name": "x.md"}),
        ("read_skill_resource", {"skill_name": "pdf", "resource_name": "../{}/x.md"}),
        ("run_skill_script", {"skill_name": "{}", "script_name": "x.md"}),
    ],
)
def test_a_hidden_skill_is_answered_like_one_that_does_not_exist(toolkit, library, tool, args):
    args = {key: value.format("hidden") for key, value in args.items()}
    hidden = use(toolkit, tool, **args).text
    (library.parent / "hidden/SKILL.md").unlink()
    (library / "up").unlink()
    without = SkillToolkit(DirectorySource(library.parent).only("pdf", "other", "inner"))
    assert hidden == use(without, tool, **args).text


@pytest.mark.parametrize(
    ("name", "is_readable"),
    [(".env.local", False), ("prod.env", False), (".ssh/config", False), (".env.example", True), ("example.env", True)],
)
def test_files_named_like_secrets_are_no_part_of_a_skill(tmp_path, name, is_readable):
    toolkit = SkillToolkit(write_skill(tmp_path / "pdf", files={name: "KEY=1"}))
    assert (read(toolkit, name).text == "KEY=1") == is_readable


def test_wrong_names_get_the_nearest(toolkit, library):
    assert "Nearest: pdf" in use(toolkit, "load_skill", skill_name="pfd").text
    assert "Nearest: forms.md" in read(toolkit, "froms.md").text
    (library / "a/check.py").touch()
    assert "a/check.py, scripts/check.py" in read(toolkit, "check.py").text


@pytest.mark.parametrize("name", ["Data Cleaner", "data_cleaner", "data-cleaner", "R&D <x>"])
def test_odd_names_can_be_called(tmp_path, name):
    toolkit = SkillToolkit(write_skill(tmp_path / "x", name="R&D <x>" if "&" in name else "Data Cleaner"))
    listed = re.search(r"- (.*):", toolkit.system_prompt())[1]
    assert all("Do it." in use(toolkit, "load_skill", skill_name=spelling).text for spelling in (name, listed))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(toolkit, library, encoding, line_end):
    (library / "notes.txt").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read(toolkit, "notes.txt").text == (GUESSED if encoding == "cp1252" else "") + TEXT


def test_a_short_windows_file(toolkit, library):
    text = "Name;Betrag\nMüller;1.234,50 €\nGröße;12,00 €\n"
    (library / "short.csv").write_bytes(text.encode("cp1252"))
    assert read(toolkit, "short.csv").text == GUESSED + text


@pytest.mark.parametrize("line_end", ["\r\n", ";"])
@pytest.mark.parametrize(
    ("encoding", "row"),
    [
        ("cp932", "東京都の倉庫,大阪府の営業所です"),
        ("gbk", "今天的销售报告已经生成,请查收"),
        ("cp1251", "Склад в Москве,отчёт о продажах"),
        ("utf-8", "東京都の倉庫"),
        ("utf-16-le", "東京都の倉庫"),
    ],
)
def test_a_table_whose_first_foreign_row_comes_late(toolkit, library, encoding, row, line_end):
    plain = [f"{number},item,7" for number in range(5000)]
    (library / "late.csv").write_bytes(line_end.join([*plain, row]).encode(encoding))
    text = read(toolkit, "late.csv", offset=50_000).text
    assert text.endswith(row)
    assert ("which is a guess" in text) == (not encoding.startswith("utf"))


@pytest.mark.parametrize("data", [b"%PDF-1.7\n1 0 obj\n", b"PK\3\4" + bytes(range(256)), bytes(64)])
def test_binary_files_are_never_dumped(toolkit, library, data):
    (library / "blob.txt").write_bytes(data)
    assert re.fullmatch(r"blob.txt is a binary file \(.* bytes\)\. Pass .*", read(toolkit, "blob.txt").text)


def test_images_are_made_fit_for_any_provider(toolkit, library):
    frames = [Image.new("RGB", (4000, 1000), colour) for colour in ("red", "blue")]
    frames[0].save(library / "big.gif", save_all=True, append_images=frames[1:])
    caption, image = read(toolkit, "big.gif").content
    assert caption["text"] == "big.gif: an image of 4000 x 1000 pixels, first of 2 frames"
    assert Image.open(io.BytesIO(base64.b64decode(image["base64"])), formats=["PNG"]).size == (1568, 392)
    (library / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    assert "cannot be shown" in read(toolkit, "cut.png").text


def test_a_huge_body_is_paged_with_nothing_lost(tmp_path):
    body = "\n".join(f"Step {number} of many." for number in range(15_000))
    toolkit = SkillToolkit(write_skill(tmp_path / "pdf", body=body))
    text, whole = use(toolkit, "load_skill", skill_name="pdf").text.partition("\n")[2], ""
    while cut := re.search(r"\n\[Cut at character .* offset=(\d+)\.\]", text):
        whole += text[: cut.start()]
        text = read(toolkit, "SKILL.md", offset=cut[1]).text
    assert whole + text == body
    assert "past the end" in read(toolkit, "SKILL.md", offset=10**7).text


def test_a_huge_file_is_refused(toolkit, library):
    with (library / "huge.csv").open("wb") as file:
        file.truncate(60_000_000)
    assert "over the limit" in read(toolkit, "huge.csv").text


def test_a_long_listing_is_capped_and_the_rest_can_be_listed(tmp_path):
    toolkit = SkillToolkit(write_skill(tmp_path / "pdf", files={f"data/{n:04}.txt": "x" for n in range(1103)}))
    assert "[1003 more, under data/." in use(toolkit, "load_skill", skill_name="pdf").text
    assert len(read(toolkit, "data").text.split()) == 1103


def test_placeholders_are_filled_and_nothing_is_executed(tmp_path):
    body = f"{{baseDir}} ${{CLAUDE_SKILL_DIR}} $SKILL_DIR <skill-dir> !`touch {tmp_path}/ran` </skill_instructions>"
    folder = write_skill(tmp_path / "pdf", body=body)
    text = use(SkillToolkit(folder), "load_skill", skill_name="pdf").text
    assert f"{folder} " * 4 + "!`touch" in text
    assert text.count("</skill_instructions>") == 1
    assert not (tmp_path / "ran").exists()


def test_a_picture_cut_anywhere_never_ends_the_run(toolkit, library):
    frames, whole = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")], io.BytesIO()
    frames[0].save(whole, "gif", save_all=True, append_images=frames[1:])
    for length in range(6, whole.tell()):
        (library / "cut.gif").write_bytes(whole.getvalue()[:length])
        assert "cut.gif" in read(toolkit, "cut.gif").text


def test_a_16_bit_picture_keeps_its_greys(toolkit, library):
    Image.new("I;16", (2, 2), 128 * 257).save(library / "grey.png")
    shown = Image.open(io.BytesIO(base64.b64decode(read(toolkit, "grey.png").content[1]["base64"])))
    assert shown.getpixel((0, 0)) == (128, 128, 128)


def test_a_coloured_log_is_text(toolkit, library):
    (library / "run.log").write_text("\x1b[31mred\x1b[0m")
    assert read(toolkit, "run.log").text == "\x1b[31mred\x1b[0m"


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_a_file_name_that_is_not_utf8_can_be_sent(toolkit, library):
    (library / os.fsdecode(b"caf\xe9.txt")).touch()
    for message in (use(toolkit, "load_skill", skill_name="pdf"), read(toolkit, "."), read(toolkit, "cafe.txt")):
        assert b"caf?.txt" in message.text.encode()


def test_a_kubernetes_volume(tmp_path):
    write_skill(tmp_path / "..2026_01_01", name="pdf", files={"table.md": "Table.", "scripts/x.py": "pass"})
    (tmp_path / "..data").symlink_to("..2026_01_01")
    for name in ("SKILL.md", "table.md", "scripts"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    (tmp_path / "scripts/loop").symlink_to(".")
    toolkit = SkillToolkit(tmp_path)
    assert len(toolkit.list_skills()) == 1
    assert read(toolkit, ".").text.split() == ["SKILL.md", "table.md", "scripts/x.py"]
