"""What can be checked of the macOS backend on any machine: its text, its stand-ins and its proof."""

import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from langchain_agent_skills.sandbox import Bubblewrap, Landlock, Launch, Limits, Seatbelt, TracedLandlock, seatbelt
from langchain_agent_skills.sandbox.policy import Rules

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the Linux backends stand in for Seatbelt")


def rules_in(folder, **fields):
    empty = {"links": {}, "texts": {}, "outline": {}, "network": False, "proxy": None}
    return Rules(access={str(folder): "write"}, scratch=str(folder), tmp=str(folder), limits=Limits(), **empty | fields)


def confined(folder, monkeypatch, **env):
    monkeypatch.setattr(seatbelt, "sys", SimpleNamespace(platform="darwin"))
    return Seatbelt().confine(Launch(["/bin/true"], {"PATH": "/usr/bin:/bin", **env}, folder), rules_in(folder))


def working(kind):
    if not kind().works():
        pytest.skip(f"{kind.__name__} does not work on this machine")
    return kind()


@pytest.mark.parametrize("fields", [{}, {"network": True}, {"proxy": (4321, "socket")}])
def test_profile_is_balanced_and_denies_by_default(tmp_path, fields):
    text = re.sub(r'"(?:\\.|[^"\\])*"', "", seatbelt.profile(rules_in(tmp_path / 'a") (b', **fields)))
    while "(" in text and (shorter := re.sub(r"\([^()]*\)", "", text)) != text:
        text = shorter
    assert not text.strip()
    assert seatbelt.profile(rules_in(tmp_path, **fields)).startswith("(version 1)\n(deny default)\n")


def test_profile_allows_fonts_and_java_but_no_secrets(tmp_path):
    text = seatbelt.profile(rules_in(tmp_path, proxy=(4321, "socket")))
    for name in ("com.apple.fonts", "com.apple.FontObjectsServer", "kern.grade_cputype", "RootDomainUserClient"):
        assert f'"{name}"' in text
    assert re.findall(r"user-preference-\w+(.*)", text) == [' (preference-domain "kCFPreferencesAnyApplication"))']
    assert not re.search("SecurityServer|trustd|procargs|mDNSResponder|launchservices", text)


def test_matplotlib_gets_no_window_and_a_font_list_that_fails(tmp_path, monkeypatch):
    env = confined(tmp_path, monkeypatch).env
    assert env["MPLBACKEND"] == "Agg"
    listed = subprocess.run(["system_profiler", "-xml", "SPFontsDataType"], env=env, capture_output=True)
    assert (listed.returncode, listed.stdout) == (1, b"")


def test_backend_of_matplotlib_can_be_chosen(tmp_path, monkeypatch):
    assert confined(tmp_path, monkeypatch, MPLBACKEND="svg").env["MPLBACKEND"] == "svg"


@pytest.mark.parametrize("kind", [Bubblewrap, Landlock, TracedLandlock])
def test_seatbelts_proof_can_be_passed(kind):
    backend = working(kind)
    backend.proves_proxy = Seatbelt.proves_proxy
    assert backend.works(), backend.problem


def test_proof_fails_without_a_way_to_the_proxy():
    backend = working(Bubblewrap)
    backend.proves_proxy, confine = Seatbelt.proves_proxy, backend.confine
    backend.confine = lambda launch, rules: confine(launch, replace(rules, proxy=None))
    assert not backend.works()
    assert "could not use its proxy" in backend.problem


def test_proof_fails_where_the_network_is_open():
    backend = working(Bubblewrap)
    confine = backend.confine
    backend.confine = lambda launch, rules: confine(launch, replace(rules, network=True))
    assert not backend.works()
    assert "port outside the sandbox" in backend.problem


def test_proof_fails_where_a_file_outside_changes():
    backend = working(Bubblewrap)
    confine = backend.confine

    def leaky(launch, rules):
        (launch.cwd.parent / "canary").write_text("changed")
        return confine(launch, rules)

    backend.confine = leaky
    assert not backend.works()
    assert "could be written" in backend.problem
