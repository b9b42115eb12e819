import uuid

import pytest


@pytest.fixture(params=["folder", "url"])
def root(request, tmp_path):
    return tmp_path / "root" if request.param == "folder" else f"memory://{uuid.uuid4().hex}"
