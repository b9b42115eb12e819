"""The command line of a script, and of a shell command.

A command works as a `SKILL.md` spells it: a relative path that the workspace lacks is looked up in the skill.

Each program that the command names is wrapped in a bash function, so bash does all the parsing, a file made
earlier in the same command wins, and nothing is put in the workspace.
"""

import os
import re
import shlex
from pathlib import Path, PurePosixPath

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import Interpreters, language_of
from langchain_agent_skills.skill import RunRequest, installed_elsewhere

COMMAND_FILE = ".command"
TAKEN_FILE = ".from-skill"
"""The file in the scratch folder where a command notes each path that it took from the skill."""
_PRELUDE = r"""
__with_skill() {
  local program=$1 word previous= left found inner IFS=$' \t\n' words=(); shift; left=$#
  for word; do
    left=$((left - 1)); found=
    case $word in ''|-*|.|./|..|../) ;; *)
      if [[ -e $word || -L $word ]]; then :
      elif [[ /$word/ =~ /skills/([^/]+/){0,2}("$__NAME"|"${SKILL_DIR##*/}")/(.*)$ ]]; then
        inner=${BASH_REMATCH[3]%/}; [[ -e $SKILL_DIR/$inner ]] && found=$SKILL_DIR${inner:+/$inner}
      elif [[ $word == /* ]]; then :
      elif [[ $word == */* && $word == *[*?]* && ! -e ${word%%/*} ]]; then
        found=$(compgen -G "$SKILL_DIR/$word") || true
      elif [[ -f $SKILL_DIR/$word ]]; then found=$SKILL_DIR/$word
      elif [[ -d $SKILL_DIR/$word && ( $word == */* || $program =~ ^(cd|cp|du|find|ls|tree)$ ) ]]; then
        found=$SKILL_DIR/$word
      elif [[ $word == */* && ${CLAUDE_PLUGIN_ROOT-} && -f $CLAUDE_PLUGIN_ROOT/$word ]]; then
        found=$CLAUDE_PLUGIN_ROOT/$word
      fi
    esac
    case $program:$left:$previous in cp:0:*|*:-o|*:--out*|unzip:*:-d|find:*:-*|*grep:*:-e) found=; esac
    if [[ $found ]]; then
      printf '%s\0' "$word" 2>/dev/null >>"$__TAKEN" || true
      while IFS= read -r found; do words+=("$found"); done < <(printf '%s\n' "$found")
    else words+=("$word"); fi
    previous=$word
  done
  command "$program" ${words[@]+"${words[@]}"}
}
for __name; do
  if [[ $__name =~ ^(cd|source)$ ]] || { type -P "$__name" >/dev/null && [[ $(type -t "$__name") == file ]]; }; then
    eval "$__name() { __with_skill $__name \"\$@\"; }"
  fi
done
set --
"""
# Their arguments are text, or files to change.
_UNWRAPPED = {"chmod", "install", "ln", "mkdir", "mv", "rm", "rmdir", "tee", "touch", "truncate", "which"}
_FIRST_WORD = re.compile(
    r"(?:^|[;&|(`{!]|\b(?:then|do|else|if|while|time)\s)[ \t]*(?:\w+=\S{0,200}[ \t]+)*([\w./+~-]+)", re.M
)


def command_arguments(command: str, scratch: str, request: RunRequest, interpreters: Interpreters) -> list[str]:
    """Return bash's arguments for a command that is saved in `scratch`, where no size limit applies."""
    run = f'eval "$(<{shlex.quote(f"{scratch}/{COMMAND_FILE}")})"'
    if request.skill_dir is None:
        return ["-c", run, "bash"]
    words = list(dict.fromkeys(_FIRST_WORD.findall(command)))[:500]
    programs = [word for word in words if re.fullmatch(r"\w[\w.+-]*", word) and word not in _UNWRAPPED]
    settings = f"__TAKEN={shlex.quote(f'{scratch}/{TAKEN_FILE}')} __NAME={shlex.quote(request.skill_name or '/')}"
    scripts = [_script_function(word, request.skill_dir, request, interpreters) for word in words if "/" in word[1:]]
    # Evaluating the prelude keeps it on one line, so that bash's errors number the command's own lines.
    prelude = settings + _PRELUDE + "".join(scripts)
    return ["-c", f'__prelude=$1; shift; eval "$__prelude"; {run}', "bash", prelude, *programs]


def _script_function(word: str, skill_dir: Path, request: RunRequest, interpreters: Interpreters) -> str:
    """Let `scripts/x.sh` be a command, with or without a run bit, wherever the instructions think that it lies."""
    own_names = (request.skill_name, skill_dir.name)
    installed = next((inner for name, inner in installed_elsewhere(word) if name in own_names), None)
    inner = installed or word
    if inner.startswith(("/", "~")) or ".." in inner:
        return ""
    try:
        start = shlex.join(script_argv(skill_dir / inner, inner, interpreters))
    except SkillError:
        return ""  # not a script of this skill
    definition = f'{{ __with_skill {start} "$@"; }}'
    if word.startswith("~/"):  # bash looks the function up after it has filled in the home
        return f'eval "function $HOME{word[1:]} "{shlex.quote(definition)} 2>/dev/null\n'
    return f"function {word} {definition}\n"


def shebang(script: Path) -> list[str]:
    """Return the program and options on a script's `#!` line, without `env`."""
    try:
        with script.open("rb") as file:
            line = file.readline(512).decode("utf-8-sig", "replace")
    except OSError as error:
        raise SkillError(prompts.sandbox.unreadable(script.name, error.strerror)) from error
    words = line[2:].split() if line.startswith("#!") else []
    if words and PurePosixPath(words[0]).name == "env":
        return [word for word in words[1:] if word != "-S"]
    return words


def _is_compiled(script: Path) -> bool:
    with script.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def interpreter(language: str, interpreters: Interpreters, purpose: str) -> list[str]:
    """Return a language's interpreter, or say what is missing."""
    if language not in interpreters:
        raise SkillError(prompts.sandbox.no_interpreter(purpose, language))
    return list(interpreters[language])


def script_argv(script: Path, location: str, interpreters: Interpreters) -> list[str]:
    """Return the command line for `script`, which the run finds at `location`. It needs no run bit."""
    words = shebang(script)
    language = language_of(script, words)
    if language is None and not words:
        if not os.access(script, os.X_OK) and not _is_compiled(script):
            raise SkillError(prompts.sandbox.not_a_program(script.name))
        return [location]
    argv = interpreter(language, interpreters, script.name) if language else words
    if language == "bash":
        argv += [word for word in words[1:] if re.fullmatch("-[eux]+", word)]
    return [*argv, location]
