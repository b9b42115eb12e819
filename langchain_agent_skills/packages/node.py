"""Installing npm packages with the user's own npm and registry. No package's install script is ever run."""

import json
import os
import shutil
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from langchain_agent_skills._util import cache_dir
from langchain_agent_skills.packages.cache import Install
from langchain_agent_skills.packages.package import valid_packages
from langchain_agent_skills.sandbox import find_interpreters
from langchain_agent_skills.skill import Emit

RESOLVER = "resolver.cjs"
# `import`, unlike `require`, ignores NODE_PATH. This looks here for a package that is not found the usual way.
_RESOLVER = """
const { existsSync } = require("node:fs");
const { register, registerHooks } = require("node:module");
const here = require("node:url").pathToFileURL(__filename).href;
const isPackage = (name, error) => error.code === "ERR_MODULE_NOT_FOUND" && /^[@\\w][^:]*$/.test(name);
const isRegistered = () => process.env.SKILL_RESOLVER_STARTING; // the hooks' own thread loads this file too

exports.resolve = (name, context, next) => {
  const lookHere = (error) => {
    if (!isPackage(name, error) || !existsSync(`${__dirname}/node_modules/${name.match(/^(@[^/]*.)?[^/]*/)[0]}`)) {
      throw error;
    }
    return next(name, { ...context, parentURL: here });
  };
  try {
    const found = next(name, context);
    return found.catch ? found.catch(lookHere) : found;
  } catch (error) {
    return lookHere(error);
  }
};

if (registerHooks) {
  registerHooks({ resolve: exports.resolve });
} else if (register && !isRegistered()) { // before Node 22.15
  process.env.SKILL_RESOLVER_STARTING = "1";
  register(here);
  delete process.env.SKILL_RESOLVER_STARTING;
}
"""


def node_folder(requirements: Sequence[str], emit: Emit, cancelled: threading.Event) -> Path:
    """Return a folder whose `node_modules` holds these packages."""
    install = Install(", ".join(requirements), emit, cancelled, valid_packages("npm", requirements))
    node = find_interpreters().get("node")
    if node is None:
        raise install.failure("Node is not installed on this machine.")
    identity = (tuple(requirements), node, _RESOLVER)
    return install.folder(identity, partial(_fill, install, requirements, Path(node[0])))


def _fill(install: Install, requirements: Sequence[str], node: Path, target: Path) -> None:
    search_path = os.pathsep.join([str(node.parent), *os.get_exec_path()])  # nvm keeps npm beside its Node
    npm = shutil.which("npm", path=search_path)
    if npm is None:
        raise install.failure("npm is not installed on this machine.")
    install.progress(f"Installing {install.names}\n")
    (target / "package.json").write_text(json.dumps({"private": True, "dependencies": _ranges(requirements)}), "utf-8")
    (target / RESOLVER).write_text(_RESOLVER, "utf-8")

    # npm builds a dependency that comes from git even when told to ignore scripts, so it gets no git and no shell.
    nothing = str(target.parent / "not-allowed")
    guards = {"ignore_scripts": "true", "allow_git": "none", "git": nothing, "script_shell": nothing}
    env = {name: value for name, value in os.environ.items() if name.lower().removeprefix("npm_config_") not in guards}
    env |= {f"npm_config_{name}": value for name, value in guards.items()}
    env |= {"PATH": search_path, "TMPDIR": str(target.parent)}
    argv = [npm, "install", "--prefix", str(target), "--cache", str(cache_dir() / "npm"), "--ignore-scripts"]
    argv += ["--no-global", "--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier", "--no-color"]
    argv += ["--no-install-links", "--loglevel=error", "--logs-max=0", "--fetch-retries=0"]
    install.run(argv, env, target, lambda: [target.parent])


def _ranges(requirements: Sequence[str]) -> dict[str, str]:
    """Return `dependencies` for a `package.json`, which has room for one range of each package."""
    ranges: dict[str, str] = {}
    for package in valid_packages("npm", requirements):
        versions = package.requirement[len(package.name) + 1 :]
        ranges[package.name] = versions or ranges.get(package.name, "*")
    return ranges
