"""The exception tree. Every message names its cause and, where there is one, the fix."""


class SkillError(Exception):
    """Base of this package's errors. Raised inside a tool call, it becomes the model's error message."""


class SourceError(SkillError):
    """A source has no skills to give: a missing path, an origin that is down, a refused archive."""


class ConfigurationError(SkillError):
    """The application is set up wrongly. No model can act on this, so it ends the run."""


class NoSandboxError(SkillError):
    """A script was refused because no sandbox works on this machine."""
