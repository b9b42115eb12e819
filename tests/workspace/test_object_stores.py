"""What S3 and its copies really answer loses no write, no claim and no erasure."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from langchain_agent_skills.workspace import storage
from langchain_agent_skills.workspace.storage import storage_at
from tests.workspace.s3 import minio, mock_s3, running, seaweedfs  # noqa: F401
from tests.workspace.support import toolkit_on


@pytest.fixture
def bucket(mock_s3):  # noqa: F811
    return mock_s3


@pytest.mark.parametrize("data", [b"", b"the same"])
@pytest.mark.parametrize("fault", [None, "conflict", "stored, then 500", "stored, then silence"])
def test_the_first_claim_wins_and_the_second_loses_whatever_they_are_answered(bucket, fault, data):
    store = storage_at(bucket.url)
    for wins in (True, False):
        bucket.faults.append(fault)
        assert store.create("claim", data) is wins
        assert store.read("claim") == data


def test_a_claim_of_an_earlier_release_still_holds(bucket):
    bucket.objects["claim"] = b""
    assert not storage_at(bucket.url).create("claim", b"")
    assert storage_at(bucket.url).read("claim") == b""


@pytest.mark.parametrize("fault", ["conflict", "denied"])
def test_a_write_that_never_succeeds_is_an_error_and_no_lost_race(bucket, fault, monkeypatch):
    monkeypatch.setattr(storage, "_SECONDS_BEFORE_EACH_TRY", (0, 0))
    bucket.faults += [fault] * 50
    with pytest.raises(OSError, match=r"Conflict|Denied"):
        storage_at(bucket.url).create("claim", b"")


def test_a_bucket_opens_as_a_folder_and_a_copied_object_stays_whole(bucket, tmp_path):
    storage_at(bucket.url).create("claim", b"ann")
    for name in ("claim", "copy"):
        (tmp_path / name).write_bytes(bucket.objects["claim"])
    assert storage_at(tmp_path).read("claim") == b"ann"
    assert storage_at(tmp_path).read("copy") == bucket.objects["claim"]


def test_an_erasure_that_partly_fails_raises_and_can_be_repeated(bucket):
    toolkit = toolkit_on(f"{bucket.url}/w", tenant="acme")
    toolkit.workspace("t").write("payroll.csv", "ann,100")
    bucket.locked |= {key for key in bucket.objects if "/contents/" in key}
    with pytest.raises(PermissionError):
        toolkit.erase("acme")
    bucket.locked.clear()
    toolkit.erase("acme")
    assert [key for key in bucket.objects if "acme" in key] == []


def test_a_workspace_that_is_made_anew_gets_nothing_that_a_failed_delete_left(bucket):
    workspace = toolkit_on(f"{bucket.url}/w").workspace("t")
    workspace.write("old.txt", "old")
    bucket.locked |= {key for key in bucket.objects if not key.endswith(("/id", "/workspace.json"))}
    with pytest.raises(PermissionError):
        workspace.delete()
    workspace.write("new.txt", "new")
    assert workspace.files() == ["new.txt"]


@pytest.mark.slow
@pytest.mark.parametrize("server", [minio, seaweedfs])
def test_workers_that_race_on_a_real_server_lose_nothing(server, tmp_path_factory):
    with running(server, tmp_path_factory.mktemp("s3")) as (url, _, client), ThreadPoolExecutor(3) as pool:
        store = storage_at(f"{url}/claims")
        assert sum(pool.map(store.create, ["run"] * 3, [b""] * 3)) == 1  # SeaweedFS keeps each rival for seconds
        assert store.read("run") == b""

        # Each spelling of the URL has a working copy and a lock of its own, as another worker has.
        workers = [toolkit_on(f"{each}/w", tenant="acme") for each in (url, url.replace("s3:", "s3a:"))]
        names = [f"{number}.txt" for number in range(4)]
        list(pool.map(lambda name, worker: worker.workspace("t").write(name, name), names, workers * 2))
        for worker in workers:
            assert [worker.workspace("t").read(name).decode() for name in names] == names

        workers[0].erase("acme")
        assert [key for key in client.find(url) if "acme" in key] == []
