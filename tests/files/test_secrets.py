"""Passwords and signatures in URLs and commands reach neither an OUT nor a message."""

import os
import shutil
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch import files
from asrbatch.errors import StorageError, UsageError, redact
from tests.files.common import write_manifest
from tests.pipeline.common import kaldi_dir, run
from tests.support import DEMO_CORPUS, cli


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


def test_redact_leaves_plain_locations():
    assert redact("no http://host/my list.csv?sig=S now") == "no http://host/my list.csv now"
    assert redact("http://u:p@ss@host/a?token") == "http://host/a"
    for text in ("s3://bucket/me@home/why?.wav", "http://host:80/a@2x.wav", "/data/a:b@c?d=e"):
        assert redact(text) == text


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
