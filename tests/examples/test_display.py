import base64
import io
import re

import pytest
from PIL import Image

from langchain_agent_skills import BUNDLED_SKILLS, Diagnostic, InMemorySource, Skill, SkillToolkit
from langchain_agent_skills.notebook import MAX_IMAGES, MAX_ROWS
from tests.support import write_skill

pytestmark = pytest.mark.usefixtures("in_tmp_path")
MARKUP = '"><script>x'


def png(size=(4, 4)):
    Image.new("RGB", size, "red").save(data := io.BytesIO(), "png")
    return data.getvalue()


def images(workspace):
    found = re.findall(r'src="data:image/\w+;base64,([^"]+)"', workspace._repr_html_())
    return [Image.open(io.BytesIO(base64.b64decode(data))).size for data in found]


def test_a_file_skill_shows_its_parts():
    shown = SkillToolkit(BUNDLED_SKILLS / "unit-converter").list_skills()[0]._repr_html_()
    assert re.search("Resources.*conversion-table.md.*Scripts.*convert.py.*Do not guess a factor", shown, re.DOTALL)


def test_everything_is_escaped():
    skill = Skill(MARKUP, MARKUP, MARKUP, origin=MARKUP)
    skill.add_resource(MARKUP, "")
    skill.script(lambda: None, name=MARKUP)
    toolkit = SkillToolkit(skill, preload=[f"{MARKUP}!"])
    workspace = toolkit.workspace(MARKUP)
    workspace.write(f"{MARKUP}.png", png())
    diagnostic = Diagnostic("error", MARKUP, MARKUP, workspace.path / MARKUP, 3)
    for thing in (skill, toolkit, toolkit.list_skills(), toolkit.diagnostics(), diagnostic, workspace):
        assert "&lt;script&gt;" in thing._repr_html_()
        assert "<script" not in thing._repr_html_()


def test_results_are_still_lists(tmp_path):
    toolkit = SkillToolkit(write_skill(tmp_path / "kit", description="Use when: asked."))
    [skill], [diagnostic] = toolkit.list_skills(), toolkit.diagnostics()
    assert (toolkit.list_skills(), toolkit.diagnostics()) == ([skill], [diagnostic])
    assert repr(toolkit.list_skills()) == repr([skill])
    assert ">kit/SKILL.md:3<" in toolkit.diagnostics()._repr_html_()


def test_a_large_library_is_capped():
    shown = SkillToolkit([Skill(f"skill-{number}", "word " * 500) for number in range(5000)])._repr_html_()
    assert "5,000 skills" in shown
    assert f"{5000 - MAX_ROWS:,} more skills" in shown
    assert len(shown) < 60_000


def test_a_toolkit_that_needs_a_context_says_so_and_names_no_skill():
    toolkit = SkillToolkit(Skill("payroll", "x")).filtered(lambda skill, runtime: runtime.context.is_admin)
    assert "context=" in toolkit._repr_html_()
    assert "payroll" not in toolkit._repr_html_()


def test_a_grant_shows_no_secret():
    packages = ["kit @ https://user:s3cret@example.invalid/kit.whl"]
    toolkit = SkillToolkit(InMemorySource(Skill("a", "x")).granted("a", env={"KEY": "s3cret"}, packages=packages))
    [skill] = toolkit.list_skills()
    assert "variable KEY" in skill._repr_html_()
    assert "s3cret" not in skill._repr_html_() + toolkit._repr_html_() + repr(skill) + repr(toolkit)


def test_images_are_bounded_in_size_and_count():
    workspace = SkillToolkit().workspace("t")
    for number in range(MAX_IMAGES + 2):
        workspace.write(f"{number}.png", png((4000, 100)))
    assert [width for width, _ in images(workspace)] == [1568] * MAX_IMAGES
    assert "2 more images" in workspace._repr_html_()


def test_links_and_damaged_images_are_not_shown(tmp_path):
    workspace = SkillToolkit().workspace("t")
    (tmp_path / "outside.png").write_bytes(png())
    (workspace.path / "link.png").symlink_to(tmp_path / "outside.png")
    (workspace.path / "folder").symlink_to(tmp_path)
    workspace.write("cut.png", png()[:40])
    workspace.write("empty.png", b"")
    assert images(workspace) == []
    assert "with 2 files" in workspace._repr_html_()
    assert "cut.png cannot be shown" in workspace._repr_html_()
