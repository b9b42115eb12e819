"""What a skill's surroundings say of it: plugins, policies, scripts, links and namesakes."""

import json
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.sources.folder.scan import Scan
from tests.support import names, use, write_skill

CLAUDE = {".claude-plugin/plugin.json": '{"name": "kit"}'}
CURSOR = {".cursor-plugin/plugin.json": '{"name": "kit"}'}
AGENT_PLUGIN = {"plugin.json": '{"$schema": "https://example.com/plugin.schema.json", "name": "kit"}'}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def skills_at(path):
    return {skill.name: skill for skill in SkillToolkit(path).list_skills()}


@pytest.mark.parametrize("manifest", [CLAUDE, CURSOR, AGENT_PLUGIN])
@pytest.mark.parametrize("start", ["..", "", "skills", "skills/a", "skills/a/SKILL.md", "../linked"])
def test_a_plugin_is_named_from_anywhere_and_shared_only_if_given_whole(tmp_path, manifest, start):
    root = write(tmp_path / "plugin", {**manifest, "tools/run.py": "", "skills/broken/SKILL.md": "---\nname: x"})
    for name in "ab":
        write_skill(root / "skills" / name)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/a").symlink_to(root / "skills/a")
    found = skills_at(root / start)
    assert list(found) == (["a", "b"] if start in ("..", "", "skills") else ["a"])
    a = found["a"]
    shared = (a.shared_root, a.has_scripts, [folder.name for folder in a.neighbours])
    assert a.plugin == "kit"
    assert shared == ((root, True, ["a", "b", "broken"]) if start in ("..", "") else (None, False, []))


def test_a_plugin_that_only_its_marketplace_marks_is_shared_when_given_by_its_root(tmp_path):
    write(tmp_path, {".claude-plugin/marketplace.json": '{"plugins": [{"name": "kit", "source": "./p"}]}'})
    write_skill(tmp_path / "p/skills/a")
    assert [skills_at(tmp_path / start)["a"].shared_root for start in ("p", "p/skills")] == [tmp_path / "p", None]


def test_a_skill_that_needs_the_plugin_around_it_says_which_folder_to_give(tmp_path):
    needy = "---\nname: a\ndescription: A.\n---\nRun ${CLAUDE_PLUGIN_ROOT}/x.py"
    write_skill(write(tmp_path, {**CLAUDE, "skills/a/SKILL.md": needy}) / "skills/b")
    [diagnostic] = SkillToolkit(tmp_path / "skills").diagnostics()
    assert (diagnostic.path.name, f"all of {tmp_path}," in diagnostic.fix) == ("a", True)
    assert not SkillToolkit(tmp_path).diagnostics()


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({}, "skills/a"),
        ({"plugin.json": '{"name": "of another program"}'}, "skills/a"),
        (CLAUDE, "tests/fixtures/a"),
        ({".claude-plugin/marketplace.json": '{"plugins": [{"name": "up", "source": "../"}]}'}, "skills/a"),
    ],
)
@pytest.mark.parametrize("from_skill", [False, True])
def test_a_plain_folder_opens_nothing_more(tmp_path, files, place, from_skill):
    folder = write_skill(write(tmp_path / "root", files) / place)
    [skill] = skills_at(folder if from_skill else tmp_path / "root").values()
    assert (skill.plugin, skill.shared_root, skill.neighbours) == (None, None, ())


@pytest.mark.parametrize(
    ("manifest", "place", "name"),
    [
        ('{"name": "kit", "skills": "./extra/"}', "extra/a", "kit"),
        ('\ufeff{"name": "kit", "skills": ["./x/a", 7]}', "x/a", "kit"),
        ("{}", "skills/a", "root"),
        ("{broken", "skills/a", "root"),
        ("[" * 100_000, "skills/a", "root"),
    ],
    ids=["one", "several", "nameless", "broken", "deep"],
)
def test_manifests_as_people_write_them(tmp_path, manifest, place, name):
    write_skill(write(tmp_path / "root", {".claude-plugin/plugin.json": manifest}) / place)
    assert skills_at(tmp_path)["a"].plugin == name


def test_a_marketplace_names_plugins_that_have_no_manifest(tmp_path):
    plugins = [
        {"name": "docs", "source": "./", "skills": ["./skills/a"]},
        {"name": "art", "source": "./", "skills": ["./skills/b"]},
        {"name": "listed", "source": "./plugins/p"},
        {"name": "overruled", "source": "./plugins/q"},
        {"name": "remote", "source": {"source": "github", "repo": "x/y"}},
    ]
    write(tmp_path, {".claude-plugin/marketplace.json": json.dumps({"plugins": plugins})})
    write(tmp_path / "plugins/q", CLAUDE)
    for place in ("skills/a", "skills/b", "plugins/p/skills/c", "plugins/q/skills/d"):
        write_skill(tmp_path / place)
    assert [skill.plugin for skill in skills_at(tmp_path).values()] == ["docs", "art", "listed", "kit"]


def test_a_fetched_tree_is_shared_and_nothing_above_it(tmp_path):
    tree = write(tmp_path, CLAUDE) / "skills"
    for place in ("wanted/a", "wanted/b", "wanted/b/inner", "other/c"):
        write_skill(tree / place)
    listing = Scan(tree / "wanted", shared=tree).listing
    a, b, _ = listing
    assert (a.plugin, a.shared_root, len(a.neighbours), b.nested) == (None, tree, 4, ("inner",))
    assert (listing.at(b.path), listing.at(tree / "other/c"), listing.siblings_of(a)) == (b, None, [b])


@pytest.mark.parametrize(
    ("policy", "is_hidden"),
    [
        ("policy:\n  allow_implicit_invocation: false\n", True),
        ('\ufeff---\r\ninterface:\r\n  name: "A"\r\npolicy: {allow_implicit_invocation: False} # no\r\n', True),
        ("description: a: b: [\npolicy:\n  allow_implicit_invocation: no\n", True),
        ("policy:\n  allow_implicit_invocation: true\n", False),
        ("policy: [false]", False),
        ("", False),
    ],
)
def test_codexs_policy(tmp_path, policy, is_hidden):
    toolkit = SkillToolkit(write_skill(tmp_path / "deploy", files={"agents/openai.yaml": policy}))
    assert ("deploy" not in toolkit.system_prompt()) == is_hidden


@pytest.mark.parametrize(
    ("file", "has_scripts"),
    [
        *((file, True) for file in ("run.py", "scripts/check", "bin/x/tool", "references/deep/x.SH")),
        *((file, False) for file in ("LICENSE", "references/a.md", "docs/NOTES", "pkg/__init__.py")),
        ("node_modules/x/index.js", False),
    ],
)
def test_has_scripts_is_exact(tmp_path, file, has_scripts):
    write_skill(write(tmp_path, {"loose.py": ""}) / "a", files={file: ""})
    tools = [tool.name for tool in SkillToolkit(tmp_path).get_tools()]
    assert ("run_skill_script" in tools) == has_scripts


def test_a_script_added_later_is_offered():
    skill = Skill("a", "b")
    toolkit = SkillToolkit(skill)
    assert "run_skill_script" not in [tool.name for tool in toolkit.get_tools()]
    skill.script(lambda: 1, name="one")
    assert "run_skill_script" in [tool.name for tool in toolkit.get_tools()]


def link_each_file(original, folder):
    shutil.copytree(original, folder, copy_function=os.symlink)
    return folder


def test_a_skill_installed_as_links_is_read(tmp_path):
    original = write_skill(tmp_path / "store/a", files={"references/x.md": "X", "scripts/run.py": ""})
    toolkit = SkillToolkit(link_each_file(original, tmp_path / "home/a").parent)
    assert use(toolkit, "read_skill_resource", skill_name="a", resource_name="references/x.md").text == "X"
    assert (toolkit.list_skills()[0].has_scripts, toolkit.diagnostics()) == (True, [])


def test_links_that_are_left_out_are_named(tmp_path):
    folder = link_each_file(write_skill(tmp_path / "store/a", files={"references/x.md": "X"}), tmp_path / "home/a")
    write(folder, {"own.md": "Mine."})
    (folder / "data").symlink_to(write(tmp_path / "data", {"y.csv": ""}))
    (folder / "alias.md").symlink_to(folder / "own.md")
    [diagnostic] = SkillToolkit(folder.parent).diagnostics()
    assert diagnostic.message.endswith(": data, references/x.md.")


@pytest.mark.parametrize(
    "places",
    [
        ["skills/pdf", ".backup/pdf"],
        ["team/skills/pdf", "_archive/pdf", "old/pdf"],
        ["x/pdf", "pdf.bak", "pdf copy", "pdf-old", "pdf (1)"],
        ["skills/pdf", "skills.backup-2026-01-05/pdf"],
        ["kit/1.10.0/skills/pdf", "kit/1.2.0/skills/pdf", "kit/1.9.3/skills/pdf", "kit/1.10.0-rc.1/skills/pdf"],
        ["v10/pdf", "v2/pdf", "backups/v11/pdf"],
        ["pdf-2.0", "pdf-1.5"],
        ["folder/pdf", "golden/pdf"],
    ],
)
def test_the_first_of_these_keeps_the_name(tmp_path, places):
    for place in places:
        write_skill(tmp_path / place, name="pdf", body=place)
    found = skills_at(tmp_path)
    assert (found["pdf"].instructions, len(found)) == (places[0], len(places))


@pytest.mark.parametrize("key", ["version:", "metadata:\n  version:"])
def test_the_newest_declared_version_keeps_the_name(tmp_path, key):
    for place, version in [("a", "1.9"), ("b", "1.10"), ("old", "2.0")]:
        write_skill(tmp_path / place / "db-backup", extra=f"{key} {version}\n")
    assert skills_at(tmp_path)["db-backup"].path == tmp_path / "b/db-backup"


def test_the_live_one_of_two_copies_is_listed(tmp_path):
    for place in ("backup", "live"):
        write_skill(tmp_path / place / "pdf")
    assert [skill.path for skill in skills_at(tmp_path).values()] == [tmp_path / "live/pdf"]


def test_very_deep_folders(tmp_path):
    folder = write_skill(tmp_path / "a")
    subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=folder, check=True)
    try:
        assert names(SkillToolkit(tmp_path)) == ["a"]
    finally:
        subprocess.run(["rm", "-rf", folder], check=True)  # Python's own rmtree is recursive


def test_a_repeated_entry_adds_no_tools():
    aliased = ["Read Grep " * 2000] * 4000
    assert Skill("a", "b", front_matter={"allowed-tools": aliased}).allowed_tools == ["Read", "Grep"]


def test_with_changes_and_replace_keep_a_subclass():
    class Mine(Skill):
        pass

    skill = Mine("a", "b", "Steps.")
    for changed in (skill.with_changes(name="c"), replace(skill, name="c")):
        assert (type(changed), changed.name, changed.instructions, skill.name) == (Mine, "c", "Steps.", "a")


@pytest.mark.parametrize("file", [".claude-plugin/plugin.json", "plugin.json"])
@pytest.mark.parametrize(
    ("text", "causes"),
    [
        ('{\n  "name": "kit",\n}', ["line 2", "comma"]),
        ('{\n\n"skills": ["a",\n]}', ["line 3", "comma"]),
        ("{\n\u201cname\u201d: 1}", ["line 2", "\u201c"]),
        ("[]", ["start with `{`"]),
    ],
)
def test_a_broken_manifest_is_reported_with_its_cause(tmp_path, file, text, causes):
    write_skill(write(tmp_path, {file: text}) / "skills/a")
    [found] = SkillToolkit(tmp_path).diagnostics()
    assert all(cause in found.message for cause in causes)


def test_a_cursor_manifest_does_not_rename_a_claude_plugin(tmp_path):
    write_skill(write(tmp_path, {**CLAUDE, ".cursor-plugin/plugin.json": '{"name": "other"}'}) / "skills/a")
    assert skills_at(tmp_path)["a"].plugin == "kit"
