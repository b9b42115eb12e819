"""Files that a skill shares with its plugin, its archive and its siblings."""

import shutil

import pytest

from langchain_agent_skills import DirectorySource, SkillToolkit
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.support import use, write_skill

MANIFESTS = {
    "claude": (".claude-plugin/plugin.json", '{"name": "team"}'),
    "agent-plugins": (
        "plugin.json",
        '{"$schema": "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json", "name": "team"}',
    ),
}
SIBLING = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[2] / 'engine'))\nimport motor"


@pytest.fixture
def root(tmp_path, in_tmp_path):
    root = tmp_path / "repo"
    files = {"scripts/hello.sh": "echo hello", "scripts/sibling.py": SIBLING, "scripts/cat.sh": 'cat "$@"'}
    write_skill(root / "skills/kit", files=files)
    write_skill(root / "skills/kit/admin", files={"pay.txt": "SECRET"})
    write_skill(root / "skills/engine", files={"motor.py": "print('vroom')"})
    write_skill(root / "skills/hidden", files={"pay.txt": "SECRET"})
    shared = {
        "tools/guide.md": "Guide.",
        "tools/run.sh": "echo shared",
        "tools/.env": "SECRET",
        "skills/_all/a.md": "All.",
    }
    for name, text in shared.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    (root / "tools/leak.md").symlink_to(root / "skills/hidden/pay.txt")
    return root


@pytest.fixture(params=[*MANIFESTS, "archive", "granted"])
def source(request, root):
    if request.param in MANIFESTS:
        name, text = MANIFESTS[request.param]
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    if request.param == "archive":
        (root / "tools/leak.md").unlink()
        return SkillToolkit(shutil.make_archive(str(root), "zip", root)).source
    source = DirectorySource(root)
    return source.granted("kit", read=[root]) if request.param == "granted" else source


def toolkit_of(source, **options):
    return SkillToolkit(source, workspace_tools=True, **options).only("kit", "engine")


def read(toolkit, name):
    return use(toolkit, "read_skill_resource", skill_name="kit", resource_name=name).text


def script(toolkit, name, *args):
    return use(toolkit, "run_skill_script", skill_name="kit", script_name=name, args=list(args)).text


def shell(toolkit, line):
    return use(toolkit, "run_workspace_command", skill_name="kit", command=line).text


def test_shared_files_are_read_but_hidden_skills_and_secrets_are_not(source):
    toolkit = toolkit_of(source)
    assert [read(toolkit, name) for name in ("../../tools/guide.md", "../_all/a.md")] == ["Guide.", "All."]
    assert read(toolkit, "../../tools") == "../../tools/guide.md\n../../tools/run.sh"
    for name in ("../../tools/.env", "../../tools/leak.md", "admin/pay.txt", "../../../repo.zip"):
        assert read(toolkit, name).startswith("Error")
    assert read(toolkit, "../hidden/pay.txt") == read(toolkit, "../absent/pay.txt").replace("absent", "hidden")


@pytest.mark.parametrize("backend", SANDBOXES)
def test_shared_files_are_run_but_hidden_skills_and_secrets_are_not_seen(source, backend):
    toolkit = toolkit_of(source, runner=make_runner(backend))
    assert (script(toolkit, "../../tools/run.sh"), script(toolkit, "sibling.py")) == ("shared", "vroom")
    assert script(toolkit, "cat", "../../tools/guide.md").startswith("Guide.")
    found = shell(toolkit, 'cd "$SKILL_DIR"; cat ../hidden/pay.txt admin/pay.txt ../../tools/{.env,leak.md,guide.md}')
    assert ("Guide." in found, "SECRET" in found) == (True, False)


def test_a_plugins_variables_are_filled(root):
    (root / ".claude-plugin").mkdir()
    (root / ".claude-plugin/plugin.json").write_text('{"name": "team"}')
    toolkit = toolkit_of(root)
    assert read(toolkit, "${CLAUDE_PLUGIN_ROOT}/tools/guide.md") == read(toolkit, "tools/guide.md") == "Guide."
    assert script(toolkit, "$CLAUDE_PLUGIN_ROOT/tools/run.sh") == shell(
        toolkit, 'sh "$CLAUDE_PLUGIN_ROOT/tools/run.sh"'
    )
    shell(toolkit, 'echo "$CLAUDE_SESSION_ID" > "$CLAUDE_PLUGIN_DATA/id"; echo mine > "$CLAUDE_PROJECT_DIR/a"')
    assert script(toolkit, "cat", "${CLAUDE_PLUGIN_DATA}/id", "a") == "t\nmine"


@pytest.mark.parametrize("backend", SANDBOXES)
def test_a_plain_folder_shares_only_its_visible_skills(root, backend):
    toolkit = toolkit_of(root, runner=make_runner(backend))
    assert script(toolkit, "sibling.py") == "vroom"
    assert f'granted("kit", read=["{root}/tools"])' in read(toolkit, "../../tools/guide.md")
    found = shell(toolkit, 'cd "$SKILL_DIR"; cat ../hidden/pay.txt admin/pay.txt ../_all/a.md ../engine/motor.py')
    assert ("vroom" in found, "SECRET" in found, "All." in found) == (True, False, False)


@pytest.mark.parametrize("backend", SANDBOXES)
def test_an_application_that_is_marked_as_a_plugin_shows_only_the_folder_that_it_gave(root, backend):
    (root / ".claude-plugin").mkdir()
    (root / ".claude-plugin/plugin.json").write_text('{"name": "shop"}')
    toolkit = toolkit_of(root / "skills", runner=make_runner(backend))
    for name in ("../../tools/run.sh", "tools/run.sh", "${CLAUDE_PLUGIN_ROOT}/tools/run.sh"):
        assert read(toolkit, name).startswith("Error") and script(toolkit, name).startswith("Error")
    found = shell(toolkit, f'cat {root}/tools/guide.md "$SKILL_DIR/../engine/motor.py"')
    assert ("Guide." in found, "vroom" in found) == (False, True)


@pytest.mark.parametrize("kind", ["plugin", "archive"])
@pytest.mark.parametrize(
    "grant", [{"env": {"API_KEY": "hunter2"}}, {"secrets": lambda runtime: {"API_KEY": "hunter2"}, "network": True}]
)
def test_only_the_skills_own_scripts_get_its_key(root, kind, grant):
    for name in ("tools/length.sh", "skills/kit/scripts/length.sh", "skills/engine/length.sh"):
        (root / name).write_text('echo "length ${#API_KEY}"')
    (root / "tools/leak.md").unlink()
    if kind == "plugin":
        (root / "plugin.json").write_text(MANIFESTS["agent-plugins"][1])
    place = root if kind == "plugin" else shutil.make_archive(str(root), "zip", root)
    sandbox, has_network = make_runner(SANDBOXES[0]), []

    async def runner(request):
        has_network.append(request.grant.network)
        return await sandbox(request)

    toolkit = toolkit_of(SkillToolkit(place).source.granted("kit", **grant), runner=runner)
    assert script(toolkit, "scripts/length.sh").startswith("length 7")
    for name in ("../../tools/length.sh", "tools/length.sh", "bash $CLAUDE_PLUGIN_ROOT/tools/length.sh now"):
        text = script(toolkit, name)
        assert text.startswith("length 0") and "outside the skill's folder" in text
    assert script(toolkit, "../engine/length.sh") == "length 0"
    assert has_network == ["network" in grant, False, False, False, False]


def test_a_granted_folder_lends_no_script_the_skills_key(root):
    toolkit = toolkit_of(DirectorySource(root).granted("kit", read=[root / "tools"], env={"API_KEY": "hunter2"}))
    assert read(toolkit, "../../tools/run.sh") == "echo shared"
    assert "can be read, but not run" in script(toolkit, "../../tools/run.sh")


@pytest.mark.parametrize(
    "place",
    ["~/.claude/skills/kit", ".agents/skills/kit", "skills/kit", "/mnt/skills/public/kit", "./.codex/skills/kit"],
)
def test_a_skill_is_found_where_another_client_installs_it(root, place):
    toolkit = toolkit_of(root)
    assert read(toolkit, f"{place}/scripts/hello.sh") == "echo hello"
    assert script(toolkit, f"{place}/scripts/hello.sh") == script(toolkit, f"bash {place}/scripts/hello.sh") == "hello"
    assert script(toolkit, "cat", f"{place}/scripts/hello.sh") == "echo hello"
    for line in ("bash {}/scripts/hello.sh", "{}/scripts/hello.sh", "D={}; cd $D && sh scripts/hello.sh"):
        assert shell(toolkit, line.format(place)).startswith("hello")
    assert read(toolkit, f"{place.replace('kit', 'engine')}/motor.py") == "print('vroom')"
    assert read(toolkit, f"{place.replace('kit', 'hidden')}/pay.txt").startswith("Error")
