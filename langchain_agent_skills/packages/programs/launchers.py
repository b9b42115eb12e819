"""The small shell scripts that stand for programs in a run. They know nothing, and ask the `ProgramDesk`.

A question is a line in the file `ASKED` of the run's scratch folder. Its answer is a file beside that, with one line:
an exit code, then a path or a message. The run can forge both, and so deceives only itself.
"""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from langchain_agent_skills._util import remove_tree
from langchain_agent_skills.packages.programs.store import root

ASKED = ".programs-asked"
ANSWER = ".programs-answer-"
LINK = ".programs"
"""The name in the scratch folder by which a run knows its launchers, so that they find that folder."""
VARIABLE = "SKILL_PROGRAMS"

_ASK = f"""#!/bin/sh
desk=${{{VARIABLE}:-${{0%/*/*/*}}}}
ask() {{
  [ -e "$desk/{ANSWER}$1-$2" ] || echo "$1 $2" >> "$desk/{ASKED}" || exit 127
  until {{ read -r code answer < "$desk/{ANSWER}$1-$2"; }} 2>/dev/null; do command -p sleep 0.02; done
}}
"""
_PROGRAM = """ask run "${0##*/}"
[ "$code" = 0 ] || { echo "${0##*/}: $answer" >&2; exit 127; }
PATH=$PATH:$answer exec "$answer/${0##*/}" "$@"
"""
_INSTALLER = """action= status=0 skip=
for word; do
  if [ "$skip" ]; then skip=; continue; fi
  case $action:$word in
    *:-o|*:-t|*:-c) skip=1;;
    *:-*) ;;
    :*) action=$word;;
    install:*)
      name=${word%%=*}
      case $name in ''|*[!A-Za-z0-9@_.+-]*) name=;; esac
      [ "$name" ] && [ ${#name} -le 100 ] || { echo "E: $word is not the name of a package" >&2; status=100; continue; }
      ask install "$name"
      [ "$code" = 0 ] || status=100
      if [ "$code" = 0 ]; then echo "$name: $answer"; else echo "E: $name: $answer" >&2; fi
      [ "$code" != 0 ] || [ "$name" = "$word" ] || { echo "E: $word: a version cannot be chosen" >&2; status=100; };;
  esac
done
case $action in
  install) exit $status;;
  update) echo "There is no list of packages to update here.";;
  *) echo "${0##*/}: only 'install' and 'update' work here." >&2; exit 100;;
esac
"""
_SUDO = """#!/bin/sh
# There is no root here, so the command gets the run's own rights.
while :; do case $1 in -u|-g) shift 2;; -*) shift;; *) break;; esac; done
[ $# = 0 ] || exec env "$@"
"""
_BASH_ENV = f"""command_not_found_handle() {{
  local asked=${{{VARIABLE}-}}/{ASKED}
  {{ [[ -e $asked && $(<"$asked")$'\\n' == *"missing $1"$'\\n'* ]] || echo "missing $1" >> "$asked"; }} 2>/dev/null
  printf '%s: line %s: %s: command not found\\n' "$0" "${{BASH_LINENO[0]}}" "$1" >&2
  return 127
}}
"""


def launcher_folder(commands: Sequence[str]) -> Path:
    """Return a folder with `bin` for these commands, `installers` for apt and its like, and the file `bash_env`."""
    files = {"bash_env": _BASH_ENV, "installers/sudo": _SUDO}
    files |= dict.fromkeys(("installers/apt-get", "installers/apt", "installers/brew"), _ASK + _INSTALLER)
    identity = repr([files, _PROGRAM, commands])
    folder = root() / "launchers" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    if (folder / "bash_env").exists():
        return folder
    files |= {f"bin/{command}": _ASK + _PROGRAM for command in commands}
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=folder.parent))
    draft.chmod(0o755)
    for name, text in files.items():
        (draft / name).parent.mkdir(exist_ok=True)
        (draft / name).write_bytes(text.encode())  # with LF, on any host
        (draft / name).chmod(0o755)
    try:
        draft.rename(folder)
    except OSError:  # another run was first, or a cleaner of old files has taken some
        for name in files:
            (folder / name).parent.mkdir(exist_ok=True)
            os.replace(draft / name, folder / name)
        remove_tree(draft)
    return folder
