"""Programs that follow a release's manual keep working.

Each file in `manual` holds the Python examples of one page, as they were released. Never edit one. An example that is
marked `no-run` needs a service or a value of the reader's own, and is only compiled.
"""

from pathlib import Path

import pytest

from tests.test_docs import run_examples  # noqa: F401

MANUAL = Path(__file__).parent / "0.2.0" / "manual"


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(page.name for page in MANUAL.iterdir()))
def test_the_released_examples_run_unchanged(page, run_examples):  # noqa: F811
    run_examples((MANUAL / page).read_text())
