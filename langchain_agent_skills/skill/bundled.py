"""Where the skills that ship with this package are: inside it in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
BUNDLED_SKILLS = _PACKAGE / "skills" if (_PACKAGE / "skills").is_dir() else _PACKAGE.parent / "skills"
