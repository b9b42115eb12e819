import pytest

from tests.containers import BASE_IMAGE, call

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("engine", ["podman", "docker"])
def test_a_container_starts_in_the_cgroup_that_is_removed_afterwards(engine, request):
    run = [request.getfixturevalue(engine), "run", "--rm", "--network", "none", "--cgroupns", "host", BASE_IMAGE]
    assert "/podman-" in call(*run, "cat", "/proc/self/cgroup")
