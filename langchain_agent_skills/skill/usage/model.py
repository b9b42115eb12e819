"""How a script is called, as plain data."""

from dataclasses import dataclass, field

MOST_CHOICES = 12
MOST_LEVELS = 3


@dataclass
class Parameter:
    """One positional argument or option of a script.

    Attributes:
        name: An option as it is spelt, such as `--dry_run`, or a positional's name.
        values: What stands for each value that it takes, such as `<size>`. A flag has none.
        is_required: Whether the script refuses to run without it.
        repeats: Whether more values may follow.
        help: The author's explanation.
        default: The value that applies without it, or else an empty string.
    """

    name: str
    values: tuple[str, ...] = ()
    is_required: bool = False
    repeats: bool = False
    help: str = ""
    default: str = ""

    @property
    def is_option(self) -> bool:
        """Whether it is given by name."""
        return self.name.startswith("-")

    @property
    def words(self) -> list[str]:
        """Its part of a command line."""
        return [self.name, *self.values] if self.is_option else list(self.values)


@dataclass
class Usage:
    """What a script, or one of its subcommands, takes.

    Attributes:
        summary: The author's account of what it does.
        parameters: Its own arguments, in order.
        commands: Its subcommands, by name.
    """

    summary: str = ""
    parameters: list[Parameter] = field(default_factory=list)
    commands: dict[str, "Usage"] = field(default_factory=dict)

    @property
    def positionals(self) -> tuple[str, ...]:
        """The names of its own positional arguments, in order."""
        return tuple(parameter.name for parameter in self.parameters if not parameter.is_option)

    @property
    def options(self) -> tuple[str, ...]:
        """Its options and those of its subcommands, as they are spelt."""
        names = [parameter.name for parameter in self.parameters if parameter.is_option]
        for command in self.commands.values():
            names += command.options
        return tuple(dict.fromkeys(names))

    @property
    def required_words(self) -> list[str]:
        """Its own required arguments: positionals first, so that no option takes them for its values."""
        required = [parameter for parameter in self.parameters if parameter.is_required]
        required.sort(key=lambda parameter: parameter.is_option)
        return [word for parameter in required for word in parameter.words]

    @property
    def example(self) -> list[str]:
        """The shortest arguments that it accepts, with `<name>` for each value. They use the first subcommand."""
        for name, command in self.commands.items():
            return [*self.required_words, name, *command.example]
        return self.required_words


def stand_in(name: str, choices: object = None) -> str:
    """Return what stands for a value in a call: its choices if they are few and known, or else its name."""
    if isinstance(choices, list) and 0 < len(choices) <= MOST_CHOICES and all(map(_is_plain, choices)):
        return "<" + "|".join(str(choice)[:60] for choice in choices) + ">"
    return "<" + name.lstrip("-").strip("<>")[:100] + ">"


def _is_plain(choice: object) -> bool:
    return isinstance(choice, str | int | float)
