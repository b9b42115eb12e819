"""Giving git the login in a URL by a way that other users cannot see.

git hands a URL on to its helpers as an argument, and every user can list a process's arguments. So git gets the URL
without its login, and a credential helper of ours answers from the environment, which only the owner can read.
"""

import re
from collections.abc import Callable
from urllib.parse import unquote, urlsplit

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.redaction import login_in, public_url

_FROM_THE_URL = """!f() {
    test "$1" = get || exit 0
    printf 'username=%s\\npassword=%s\\n' "$SKILLS_GIT_USER" "$SKILLS_GIT_PASSWORD"
}; f"""
# git itself would put the user, which may be a token, in the prompt that is this program's argument.
_FROM_ASKPASS = """!f() {
    test "$1" = get || exit 0
    ask=${GIT_ASKPASS-$(git config core.askPass || echo "$SSH_ASKPASS")}
    test -n "$ask" && printf 'password=%s\\n' "$("$ask" 'Password: ')"
    echo quit=1
}; f"""


def ask_remote(git: Callable[..., str], url: str, command: list[str], refs: list[str]) -> str:
    """Run `git COMMAND -- URL REFS`, and return its output.

    Raises:
        SourceError: git failed, or the login cannot be sent.
    """
    if not re.match(r"https?://", url, re.IGNORECASE):
        return git(*command, "--", url, *refs)
    public, login = public_url(url), login_in(url)
    arguments = [*command, "--", public, *refs]
    if not login:
        return git(*arguments)
    if re.search(r"[\0\r\n]", unquote(login)):
        raise SourceError("The user or password in its URL has a line break or a NUL. Take it out.")

    user, _, password = login.partition(":")
    # git sends no password without a user, and servers that take a token alone take any user with it.
    variables = {"SKILLS_GIT_USER": unquote(user) or "git", "SKILLS_GIT_PASSWORD": unquote(password)}
    parts = urlsplit(public)
    host = f"credential.{parts.scheme}://{parts.netloc}"  # a redirect to another host gets nothing
    # The user's rules for rewriting this host's URLs, as to SSH, do not match one that has a login.
    start = public.partition("=")[0]
    unchanged = ["-c", f"url.{start}.insteadOf={start}"]
    # The empty value turns the user's own helpers off, since they would save the login to disk.
    ours_alone = ["-c", f"{host}.helper=", "-c", f"{host}.helper={_FROM_THE_URL}"]
    try:
        return git(*unchanged, *ours_alone, *arguments, variables=variables)
    except SourceError as error:
        if password or "Authentication failed" not in str(error):
            raise
        refusal = error

    # It was no token, so it may be a name for which the user's helpers have a password.
    theirs = [f"--config-env={host}.username=SKILLS_GIT_USER", "-c", f"{host}.helper={_FROM_ASKPASS}"]
    try:
        return git(*unchanged, *theirs, *arguments, variables=variables)
    except SourceError as error:
        raise refusal if "told us to quit" in str(error) else error from None
