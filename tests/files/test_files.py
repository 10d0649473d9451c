"""Files on disk, in memory, on a web server, in a zip and on a real S3 server."""

import errno
import io
import os
import shutil
import stat
import time
import zipfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

import asrbatch
from asrbatch import files
from asrbatch.errors import StorageError, UsageError
from asrbatch.files import retry
from tests.files.common import assert_same_features, write_manifest
from tests.pipeline.common import assert_same_data, run
from tests.servers import LOOPBACK, free_ports, wait_until
from tests.support import DEMO_CORPUS


def test_write_read_list_and_remove(folder):
    files.write(f"{folder}/a/b/한글 #1?.bin", b"0123", b"4567")
    files.write(f"{folder}/a/empty", b"")
    assert files.read(f"{folder}/a/b/한글 #1?.bin", 2, 5) == b"234"
    assert files.names(f"{folder}/a") == ["b", "empty"]
    sizes = {name: stamp.size for name, stamp in files.walk(f"{folder}/a").items()}
    assert sizes == {"b/한글 #1?.bin": 8, "empty": 0}
    assert files.is_folder(f"{folder}/a") and not files.is_folder(f"{folder}/a/empty")
    with pytest.raises(FileExistsError):
        files.write(f"{folder}/a/empty", b"x", exclusive=True)
    files.remove([f"{folder}/a/b", f"{folder}/a/empty", f"{folder}/never"])
    assert files.walk(f"{folder}/a") == {} and files.names(f"{folder}/never") == []
    assert not files.exists(f"{folder}/a/empty")
    with pytest.raises(FileNotFoundError):
        files.read(f"{folder}/a/empty")


def test_a_name_is_never_a_pattern(folder):
    files.write_all(folder, {"run[1]/x": b"ours", "run1/x": b"theirs", "run[1]-old/x": b"theirs"})
    files.remove([f"{folder}/run[1]"])
    assert sorted(files.walk(folder)) == ["run1/x", "run[1]-old/x"]


@pytest.mark.parametrize("size", [0, 5, 6 << 20])
def test_open_write_gives_all_or_nothing(folder, size):
    location, content = f"{folder}/deep/file", os.urandom(size)
    with files.open_write(location) as file:
        file.write(content)
        assert file.tell() == size and not files.exists(location)
    with pytest.raises(KeyError), files.open_write(location) as file:
        file.write(b"half")
        raise KeyError
    assert files.read(location) == content
    assert files.names(f"{folder}/deep") == ["file"]


def test_stamps_are_the_same_listed_or_asked_for(folder):
    odd = ["a.wav", "a/b.wav", "a-b/c", "a0", "a b+c%20", "가/나.wav", "z/y/x/w"]
    names = [*odd, *(f"n/{number}" for number in range(40))]
    files.write_all(folder, {name: name.encode() for name in names})
    wanted = [f"{folder}/{name}" for name in [*names[::-1], "n/none", "none/x", "a.wav"]]
    found = list(files.stamps(wanted))
    assert found == [next(files.stamps([location])) for location in wanted]
    sizes = [len(name.encode()) for name in names[::-1]]
    assert [stamp and stamp.size for stamp in found] == [*sizes, None, None, 5]
    time.sleep(0.02)
    files.write(wanted[0], b"N/39")
    assert next(files.stamps(wanted)) != found[0]


def test_a_folder_per_utterance_takes_a_few_requests(s3, monkeypatch):
    folder = s3.folder()
    names = [f"{number:04d}/audio.wav" for number in range(300)]
    files.write_all(folder, dict.fromkeys(names, b"x"))
    monkeypatch.setattr("asrbatch.files.remote_listing._PAGE_KEYS", 100)
    requests, kind = Counter(), type(s3.fs)
    original = kind.get_s3

    async def counting(self, bucket=None):
        requests[bucket] += 1
        return await original(self, bucket)

    monkeypatch.setattr(kind, "get_s3", counting)
    assert [stamp.size for stamp in files.stamps(f"{folder}/{n}" for n in names)] == [1] * 300
    assert sorted(files.walk(folder)) == names
    assert 6 <= requests["tests"] <= 8


def test_obstore_alone_gives_what_s3fs_gives(s3, monkeypatch):
    monkeypatch.setattr("asrbatch.startup.is_own_process", lambda: True)
    monkeypatch.setattr("asrbatch.files.remote_listing._PAGE_KEYS", 10)
    names = [f"{n:02d}/a b%20#[é]+.wav" for n in range(25)]
    folder = s3.folder()
    files.write(f"{folder}/{names[0]}", b"")  # s3fs tells obstore the endpoint
    monkeypatch.setattr(type(s3.fs), "get_s3", None)
    files.write_all(folder, {name: name.encode() for name in names})
    walked = files.walk(folder)
    assert list(files.stamps(f"{folder}/{name}" for name in names)) == list(walked.values())
    first = f"{folder}/{names[0]}"
    parts = files.read(first), files.read(first, 3), files.read(first, 1, 99)
    assert parts == tuple(names[0].encode()[start:] for start in (0, 3, 1))
    with pytest.raises(FileNotFoundError):
        files.read(f"{folder}/absent")
    monkeypatch.undo()
    assert files.walk(folder) == walked and list(walked) == names


@pytest.mark.parametrize(
    ("bucket", "settings", "cause"),
    [
        ("no-such-bucket", {}, "bucket does not exist"),
        ("tests", {"AWS_SECRET_ACCESS_KEY": "wrong-secret-91c"}, "signature|Forbidden"),
        ("tests", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
    ],
)
def test_lasting_faults_are_not_retried(s3, monkeypatch, tmp_path, bucket, settings, cause):
    for name, value in {"HOME": str(tmp_path), **settings}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pytest.fail))
    url = f"s3://{bucket}/x"
    type(s3.fs).clear_instance_cache()
    try:
        for action in (files.read, files.exists, files.names, files.walk):
            with pytest.raises(StorageError, match=cause):
                action(url)
        with pytest.raises(StorageError, match=cause):
            list(files.stamps(f"{url}{number}" for number in range(20)))
    finally:
        type(s3.fs).clear_instance_cache()


def test_a_web_server_is_asked_again_only_after_passing_faults(web, short_retries):
    (web.root / "f").write_bytes(b"content")
    url = f"http://{web.host}/f"
    web.statuses += [503, 429, 500]
    assert files.read(url) == b"content"
    web.statuses += [503] * 4
    assert files.exists(url) and not files.exists(url + "x")
    web.statuses, web.requests = [403] * 9, 0
    with pytest.raises(StorageError, match="403"):
        files.read(url)
    assert web.requests == 1
    with pytest.raises(StorageError, match="can only be read"):
        files.write(url, b"")


def test_an_unreachable_server_has_no_missing_files(short_retries):
    url = f"http://{LOOPBACK}:{free_ports(1)[0]}/a.wav"
    for action in (files.read, files.exists, files.is_folder, lambda u: list(files.stamps([u]))):
        with pytest.raises(StorageError):
            action(url)


def test_an_outage_fails_an_update_and_leaves_the_out_whole(web, tmp_path, clean, short_retries):
    manifest = write_manifest(tmp_path / "list.csv", f"http://{web.host}/")
    name = run(manifest, tmp_path / "out").generation.name
    web.statuses += [503] * 10_000
    with pytest.raises(StorageError, match="503"):
        run(manifest, tmp_path / "out")
    after = asrbatch.open(tmp_path / "out")
    assert after.generation.name == name
    assert_same_features(after, clean)


def check_seekable(location, archive):
    with files.open_seekable(location) as file, zipfile.ZipFile(file) as members:
        assert members.read("b") == b"second" and members.read("a") == bytes(range(256)) * 9000
        assert file.seek(-5, os.SEEK_END) == len(archive) - 5 and file.read() == archive[-5:]
    assert files.read(location, len(archive) - 2, len(archive) + 9) == archive[-2:]
    assert files.read(location, len(archive), len(archive) + 9) == b""
    with pytest.raises(FileNotFoundError):
        files.open_seekable(location + ".absent")


@pytest.fixture(scope="module")
def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a", bytes(range(256)) * 9000)
        archive.writestr("b", b"second")
    return buffer.getvalue()


def test_a_file_is_read_in_any_order(folder, zipped):
    files.write(f"{folder}/shard", zipped)
    check_seekable(f"{folder}/shard", zipped)


def test_a_web_server_that_ignores_ranges_is_read_in_any_order_too(web, zipped):
    (web.root / "shard").write_bytes(zipped)
    check_seekable(f"http://{web.host}/shard", zipped)


def test_a_failure_ends_the_retries_of_other_threads(web):
    web.statuses += [503] * 100

    def fail_or_read(fails):
        if fails:
            wait_until(lambda: web.requests, "the other thread")
            raise KeyboardInterrupt
        files.read(f"http://{web.host}/anything")

    with pytest.raises(KeyboardInterrupt):
        list(files.at_once(fail_or_read, [True, False]))
    assert web.requests < len(retry.RETRY_DELAYS_S)


def test_a_corpus_in_a_zip(tmp_path, clean, s3):
    corpus = shutil.copytree(DEMO_CORPUS, tmp_path / "packed" / "corpus")
    write_manifest(corpus.parent / "list.csv", "corpus/")
    archive = shutil.make_archive(tmp_path / "all", "zip", corpus.parent)
    files.write(remote := f"{s3.folder()}/all.zip", Path(archive).read_bytes())
    assert_same_data(run(f"zip://corpus::{archive}", tmp_path / "1"), clean)
    assert_same_features(run(f"zip://list.csv::{remote}", tmp_path / "2"), clean)
    chained = write_manifest(tmp_path / "chained.csv", "zip://corpus/", f"::{archive}")
    chained.write_text(chained.read_text() + f"zz,zip://none.flac::{archive}\n")
    data = run(chained, tmp_path / "3", max_skipped=1)
    assert_same_features(data, clean)
    assert len(data.skipped) == 1


def test_an_out_is_read_from_a_zip_or_a_web_server(tmp_path, clean, web):
    archive = shutil.make_archive(tmp_path / "out", "zip", clean.generation.out)
    assert_same_data(asrbatch.open(f"zip://::{archive}"), clean)
    shutil.copytree(clean.generation.out, web.root / "out")
    assert_same_data(asrbatch.open(f"http://{web.host}/out"), clean)


@pytest.mark.parametrize(("start", "end"), [(0, 4), (2, 5), (7, 99), (7, None), (0, 99), (12, 99)])
def test_a_web_server_that_ignores_ranges_gives_the_range(web, start, end):
    (web.root / "digits").write_bytes(b"0123456789")
    assert files.read(f"http://{web.host}/digits", start, end) == b"0123456789"[start:end]


def test_a_url_that_went_through_pathlib_is_still_a_url():
    assert files.resolve(Path("s3://bucket/speech") / "out") == "s3://bucket/speech/out"
    assert files.resolve("./s3:/folder") == os.path.abspath("s3:/folder")


def test_an_out_on_a_drive_without_hard_links_or_folder_sync(tmp_path, clean, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(os, "fsync", fsync)
    assert_same_data(run(DEMO_CORPUS, tmp_path), clean)
    with pytest.raises(FileExistsError):
        files.write(f"{tmp_path}/current.json", b"", exclusive=True)
    assert asrbatch.verify(tmp_path) == []


def test_a_folder_that_cannot_be_listed_is_not_empty(tmp_path, monkeypatch, short_retries):
    def scandir(path):
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="Input/output"):
        patch.setattr(os, "scandir", scandir)
        files.walk(str(tmp_path))


def test_a_job_in_memory(clean):
    folder = f"memory://{os.urandom(4).hex()}"
    names = files.walk(str(DEMO_CORPUS))
    files.write_all(f"{folder}/corpus", {name: (DEMO_CORPUS / name).read_bytes() for name in names})
    assert_same_data(run(f"{folder}/corpus", f"{folder}/out"), clean)
    with pytest.raises(UsageError, match="worker processes cannot see"):
        run(f"{folder}/corpus", f"{folder}/other", workers=1)


@pytest.mark.parametrize("url", ["wasbs://container@account/out", "sftp://host/out"])
def test_a_url_that_went_through_pathlib_is_no_local_folder(url):
    assert files.resolve(Path(url)) == url
