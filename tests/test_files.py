"""Files on disk, in memory, on a web server, in a zip and on a real S3 server."""

import errno
import io
import os
import shutil
import stat
import threading
import time
import traceback
import zipfile
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch import files
from asrbatch.errors import StorageError, UsageError, redact
from asrbatch.files import retry
from tests.pipeline.common import assert_same_data, kaldi_dir, run
from tests.servers import LOOPBACK, free_ports, s3_server, wait_until  # noqa: F401
from tests.support import DEMO_CORPUS, cli, need_module


@pytest.fixture
def s3(s3_server):  # noqa: F811
    return s3_server


@pytest.fixture(params=["disk", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").folder()
    return str(tmp_path) if request.param == "disk" else f"memory://{os.urandom(4).hex()}"


@pytest.fixture
def short_retries(monkeypatch):
    monkeypatch.setattr("asrbatch.files.retry.RETRY_DELAYS_S", (0.01, 0.01, 0.01))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run(DEMO_CORPUS, tmp_path_factory.mktemp("clean"))


@pytest.fixture
def web(tmp_path):
    """Serves a copy of the demo corpus. `statuses` are sent, one a request, instead of files."""
    need_module("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            server.requests += 1
            return (
                self.send_error(server.statuses.pop()) if server.statuses else super().send_head()
            )

        def log_message(self, *_):
            pass

    root = shutil.copytree(DEMO_CORPUS, tmp_path / "web")
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer((LOOPBACK, 0), partial(Handler, directory=root)) as server:
        server.root, server.statuses, server.requests = root, [], 0
        server.host = f"{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def write_manifest(path, prefix, suffix=""):
    names = [clip.relative_to(DEMO_CORPUS) for clip in sorted(DEMO_CORPUS.rglob("*.flac"))]
    path.write_text("id,audio\n" + "".join(f"{n.stem},{prefix}{n}{suffix}\n" for n in names))
    return path


def assert_same_features(found, expected):
    assert list(found) == list(expected)
    assert all((found[id] == expected[id]).all() for id in expected)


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


def test_secrets_reach_neither_the_out_nor_a_message(web, tmp_path, short_retries):
    prefix, suffix = f"http://reader:hunter2pw@{web.host}/", "?X-Sig=s1gn3dv4lue"
    manifest = write_manifest(web.root / "list.csv", prefix, suffix)
    gone, broken, *_ = sorted(web.root.rglob("*.flac"))
    gone.unlink()
    broken.write_bytes(b"no audio")
    corpus, out = f"{prefix}{manifest.name}{suffix}", tmp_path / "out"
    told = cli("run", corpus, out, status=3).stderr
    data = asrbatch.open(out)
    assert len(data.skipped) == 2
    told += str(data.utterances.to_pylist())
    for status in (401, 404, 500):
        web.statuses = [status] * 100
        with pytest.raises(asrbatch.errors.AsrbatchError) as failure:
            run(corpus, out)
        told += "".join(traceback.format_exception(failure.value))
    with pytest.raises(UsageError, match="AWS_ACCESS_KEY_ID") as failure:
        run("".join(["s3://AKIA:hunter2pw/x", "@bucket/corpus"]), out)
    stored = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    everything = stored + (told + str(failure.value)).encode()
    assert b"hunter2pw" not in everything and b"s1gn3dv4lue" not in everything


@given(st.text("abcXYZ+/=%!:", min_size=1), st.sampled_from(["https://", "zip://a::ftp://"]))
def test_redact_keeps_only_the_place(secret, scheme):
    text = f"cannot read {scheme}user:p{secret}@host:80/a.wav?sig={secret} now"
    assert redact(text) == f"cannot read {scheme}host:80/a.wav now"


def test_secrets_in_urls_with_spaces_or_quotes_stay_out_too(web, tmp_path):
    shutil.copy(next(DEMO_CORPUS.rglob("*.flac")), web.root / "my clip.flac")
    (web.root / "my junk.flac").write_text("junk")
    urls = [f"http://{web.host}/my {name}.flac?sig=hunter2" for name in ("clip", "junk", "loss")]
    urls += [f"http://me:my hunter2@{web.host}/my clip.flac?name=it's&sig=hunter2"]
    manifest = tmp_path / "list.csv"
    manifest.write_text("id,audio\n" + "".join(f"u{n},{url}\n" for n, url in enumerate(urls)))
    data = run(manifest, tmp_path / "out", max_skipped=2)
    assert data.utterances["audio"].to_pylist() == [f"http://{web.host}/my clip.flac"] * 2
    assert list(data.skipped) == ["u1", "u2"] and "hunter2" not in str(data.skipped)
    web.statuses += [403]
    with pytest.raises(StorageError, match=r"/my clip\.flac: HTTP status 403"):
        files.read(urls[0])


def test_ids_made_from_urls_hold_no_password(web, tmp_path):
    for name in "ab":
        (web.root / name).mkdir()
        shutil.copy(next(DEMO_CORPUS.rglob("*.flac")), web.root / name / "x.flac")
    urls = [f"http://{web.host}/a/x.flac", f"http://me:hunter2@{web.host}/b/x.flac"]
    assert list(run({"audio": urls}, tmp_path / "out")) == ["a/x.flac", "b/x.flac"]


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


def test_redact_leaves_plain_locations():
    assert redact("no http://host/my list.csv?sig=S now") == "no http://host/my list.csv now"
    assert redact("http://u:p@ss@host/a?token") == "http://host/a"
    for text in ("s3://bucket/me@home/why?.wav", "http://host:80/a@2x.wav", "/data/a:b@c?d=e"):
        assert redact(text) == text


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


def test_a_commands_secrets_reach_neither_the_out_nor_a_message(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "fr0m-environment")
    clip = next(DEMO_CORPUS.rglob("*.flac"))
    complain = "sh -c 'echo refused $0 $1 >&2; exit 1' --password=hunter2pw $API_KEY |"
    corpus = kaldi_dir(tmp_path / "corpus", {"a": f"TOKEN=hunter2pw cat {clip} |", "b": complain})
    told = cli("run", corpus, tmp_path / "out", status=2).stderr
    told += cli("run", corpus, tmp_path / "out", "--allow-commands", status=3).stderr
    told += str(asrbatch.open(tmp_path / "out").utterances.to_pylist())
    stored = b"".join(p.read_bytes() for p in (tmp_path / "out").rglob("*") if p.is_file())
    assert b"refused" in stored
    assert all(secret not in stored + told.encode() for secret in (b"hunter2pw", b"fr0m-env"))


def test_a_job_in_memory(clean):
    folder = f"memory://{os.urandom(4).hex()}"
    names = files.walk(str(DEMO_CORPUS))
    files.write_all(f"{folder}/corpus", {name: (DEMO_CORPUS / name).read_bytes() for name in names})
    assert_same_data(run(f"{folder}/corpus", f"{folder}/out"), clean)
    with pytest.raises(UsageError, match="worker processes cannot see"):
        run(f"{folder}/corpus", f"{folder}/other", workers=1)


@pytest.mark.parametrize(
    "place",
    [
        "abfss://container@account.dfs.core.windows.net/a.wav",
        "WASBS://container@account.blob.core.windows.net/a.wav",
        "simplecache::abfs://container@account/a.wav",
        "zip://::abfss://container@account/all.zip/a.wav",
        "oci://bucket@namespace/a.wav",
        "sftp://login@host/a.wav",
        "hf://repository@revision/a.wav",
        "github://owner:repository@revision/a.wav",
    ],
)
def test_a_name_before_the_at_sign_that_is_no_secret_stays(place):
    assert files.without_secrets(f"{place}?sig=hunter2") == place
    assert str(UsageError(f"no {place} here")) == f"no {place} here"


@pytest.mark.parametrize(
    "start", ["https://hunter2@", "dav://hunter2@", "sftp://me:hunter2@", "abfss://c:hunter/2@"]
)
def test_a_token_or_password_before_the_at_sign_goes(start):
    assert redact(f"{start}host/a.wav") == f"{start.partition(':')[0]}://host/a.wav"


def test_the_index_keeps_a_container(tmp_path):
    folder = f"memory://{os.urandom(4).hex()}@account"
    files.write(f"{folder}/a.flac", next(DEMO_CORPUS.rglob("*.flac")).read_bytes())
    assert run(folder, tmp_path).utterances["audio"].to_pylist() == [f"{folder}/a.flac"]


@pytest.mark.parametrize("url", ["wasbs://container@account/out", "sftp://host/out"])
def test_a_url_that_went_through_pathlib_is_no_local_folder(url):
    assert files.resolve(Path(url)) == url
