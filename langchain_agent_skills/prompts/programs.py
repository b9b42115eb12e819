"""What a model is told of a program that its run did not have."""

from collections.abc import Sequence

from langchain_agent_skills.prompts.hints import granted


def not_fetched(program: str, cause: str) -> str:
    """Return the note for an allowed program whose download failed."""
    return f"The program {program} could not be fetched: {cause}\nUse another way, or ask the user to install it."


def needs_system_package(command: str, package: str) -> str:
    """Return the hint for a program that only the machine's owner can install."""
    return (
        f"The program {command} is not installed, and cannot be fetched. Use another way, or stop and ask the user "
        f"to install the system package {package}."
    )


def outside_the_sandbox(skill_name: str | None, command: str) -> str:
    """Return the hint for a program that the application finds and its runs do not."""
    call = granted(skill_name, 'read=["<the folder in which it is installed>"]')
    return (
        f"The program {command} is installed in a folder that runs cannot see. Use another way, or stop and tell the "
        f"user that the application can allow it with {call}."
    )


def not_allowed(skill_name: str | None, programs: Sequence[str], can_ask: bool) -> str:
    """Return the hint for well-known programs that this run was not allowed."""
    right = "programs=[" + ", ".join(f'"{program}"' for program in programs) + "]"
    cause = f"Not installed without permission: {', '.join(programs)}."
    if can_ask:
        return f"{cause} {_request(skill_name, right)}"
    return (
        f"{cause} Use another way, or stop and tell the user that the application can allow it with "
        f"{granted(skill_name, right)}."
    )


def unknown(skill_name: str | None, commands: Sequence[str], can_ask: bool) -> str:
    """Return the hint for commands that no well-known program provides."""
    right = 'programs=["<its package on conda-forge>"]'
    cause = f"The program {', '.join(commands)} is not installed, so what needed it was not done."
    if can_ask:
        return f"{cause} If you are sure that conda-forge has it: {_request(skill_name, right)}"
    return (
        f"{cause} Use another way, or stop and ask the user to install it, or to allow it with "
        f"{granted(skill_name, right)}."
    )


def _request(skill_name: str | None, right: str) -> str:
    skill = f'skill_name="{skill_name}", ' if skill_name else ""
    return f"Call request_permission({skill}{right}, reason=...), then run it again."
