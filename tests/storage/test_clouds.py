"""The real clients of S3, GCS and Azure, against stand-ins."""

import copy
import gc
import json
import pickle

import fsspec
import pytest

import asrbatch
from asrbatch import files
from asrbatch.calls import one_call
from asrbatch.cli import main
from asrbatch.errors import StorageError, UsageError
from asrbatch.files import retry
from asrbatch.files.storage_options import options_for, parse, public
from tests.pipeline.common import assert_same_data, run
from tests.servers import dask_cluster
from tests.storage.conftest import SECRET
from tests.support import DEMO_CORPUS

CORPUS = DEMO_CORPUS / "en1"
CLIPS = sorted(CORPUS.rglob("*.flac"))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return run(CORPUS, tmp_path_factory.mktemp("clean"))


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(retry, "_pause", lambda seconds: pytest.fail("it was retried"))


def upload(server):
    server.objects |= {f"corpus/{n}": (CORPUS / n).read_bytes() for n in files.walk(str(CORPUS))}


@pytest.mark.parametrize("protocol", ["gs", "az"])
def test_a_whole_job(start_store, protocol, clean):
    upload(server := start_store(protocol))
    corpus, out = f"{protocol}://speech/corpus", f"{protocol}://speech/out"
    given = {"storage_options": server.options}
    data = run(corpus, out, **given)
    assert list(data) == list(clean) and all((data[id] == clean[id]).all() for id in clean)
    assert asrbatch.verify(out, **given) == []
    with one_call(server.options, [out]):
        with pytest.raises(FileExistsError):
            files.write(f"{out}/current.json", b"", exclusive=True)
        with pytest.raises(FileNotFoundError):
            files.move(f"{out}/deleted.staged", f"{out}/current.json")
        assert files.modified(f"{out}/current.json") == pytest.approx(
            server.times["out/current.json"], abs=1
        )


@pytest.mark.parametrize("protocol", ["gs", "az"])
@pytest.mark.parametrize("status", [401, 403, 404])
def test_lasting_faults_name_their_cause_at_once(start_store, protocol, status, no_retries):
    server = start_store(protocol)
    url, cause = f"{protocol}://absent/x", "(bucket|container) does not exist"
    if status != 404:
        server.refuse, cause = lambda _: (status, "AuthorizationFailure"), "check the credentials"
    with one_call(server.options, [url]):
        for action in (files.read, files.exists, files.names, lambda u: files.write(u, b"")):
            with pytest.raises(StorageError, match=cause):
                action(url)


def test_two_endpoints_with_local_workers(start_store, clean, tmp_path):
    source, target, configured = (
        start_store("s3"),
        start_store("s3"),
        copy.deepcopy(fsspec.config.conf),
    )
    upload(source)
    source.refuse = lambda r: r.headers["Authorization"] and (403, "InvalidAccessKeyId")
    target.refuse = lambda r: "dummy-key" not in str(r.headers) and (403, "AccessDenied")
    corpus, out = "s3://speech/corpus", "s3://speech/out"
    both = {corpus: {"endpoint_url": source.endpoint, "anon": True}, out: target.options}
    (tmp_path / "stores.json").write_text(json.dumps(both))
    given = ["--storage-options", str(tmp_path / "stores.json")]
    assert main(["run", corpus, out, "--workers=1", *given]) == 0
    gc.collect()
    assert options_for(out) == {} and fsspec.config.conf == configured
    assert main(["info", out, *given]) == main(["verify", out, *given]) == 0
    assert main(["export", out, "kaldi", str(tmp_path / "kaldi"), *given]) == 0
    data = asrbatch.open(out, storage_options=target.options)
    assert all((pickle.loads(pickle.dumps(data))[id] == clean[id]).all() for id in clean)
    assert SECRET.encode() not in pickle.dumps(data) + b"".join(target.objects.values())


def test_a_scheduler_is_sent_no_secret(start_store, tmp_path, clean, monkeypatch):
    from asrbatch.execution.remote import RemoteWorkers

    server, sent, submit = start_store("s3"), [], RemoteWorkers._submit
    (tmp_path / "aws-credentials").write_text(
        "[default]\naws_access_key_id=of-workers\naws_secret_access_key=their-own\n"
    )

    def record(self, graph, keys):
        sent.append(pickle.dumps(graph))
        return submit(self, graph, keys)

    monkeypatch.setattr(RemoteWorkers, "_submit", record)
    with dask_cluster(tmp_path / "dask", workers=1) as cluster:
        given = {"scheduler": cluster.address, "storage_options": server.options}
        assert_same_data(asrbatch.submit(CORPUS, "s3://speech/out", **given).result(), clean)
    assert server.endpoint.encode() in b"".join(sent) and SECRET.encode() not in b"".join(sent)


def test_a_profile_and_requester_pays(start_store, s3_client, tmp_path, no_retries):
    upload(server := start_store("s3"))
    (tmp_path / "aws-credentials").write_text(
        "[lab]\naws_access_key_id=of-the-lab\naws_secret_access_key=dummy\n"
    )

    def refuse(request):
        signed = "of-the-lab" in request.headers["Authorization"]
        return not (signed and request.headers["x-amz-request-payer"]) and (403, "AccessDenied")

    server.refuse = refuse
    typed = f"profile=lab,requester_pays=true,endpoint_url={server.endpoint}"
    assert len(run("s3://speech/corpus", tmp_path / "out", storage_options=typed)) == len(CLIPS)


def test_keys_that_cannot_list_still_tell_a_missing_file(
    start_store, s3_client, tmp_path, no_retries
):
    upload(server := start_store("s3"))
    denied = 403, "AccessDenied"
    server.refuse = lambda r: r.place.removeprefix("/speech/") not in server.objects and denied
    names = ["1/absent.flac", *(clip.relative_to(CORPUS) for clip in CLIPS)]
    table = {"id": list("abcdefgh"), "audio": [f"s3://speech/corpus/{name}" for name in names]}
    table["text"] = ["some words"] * 8
    given = {"storage_options": server.options, "max_skipped": 1, "tokenizer": None}
    assert run(table, tmp_path / "out", **given).skipped == {
        "a": "missing file: " + table["audio"][0]
    }
    server.refuse = lambda _: denied
    with pytest.raises(StorageError, match="check the credentials"):
        run(table, tmp_path / "out", **given)


def test_a_store_without_start_after_or_conditional_writes(start_store, s3_client, no_retries):
    server = start_store("s3")
    server.objects |= {f"many/{number}": b"xy" for number in range(40)}
    server.refuse = lambda r: (
        ("start-after" in r.query or r.headers["If-None-Match"]) and (501, "NotImplemented")
    )
    with one_call(server.options, []):
        found = files.stamps(f"s3://speech/{key}" for key in server.objects)
        assert [stamp.size for stamp in found] == [2] * 40 and len(server.requests) == 2
    with pytest.raises(StorageError, match="no conditional writes"):
        run(CORPUS, "s3://speech/out", storage_options=server.options)


@pytest.mark.parametrize("suffix", [".txt", ".trans.txt"])
def test_each_file_is_fetched_once_and_never_again(start_store, tmp_path, suffix):
    server = start_store("s3")
    for clip in CLIPS:
        text = f"{clip.stem} old" if "trans" in suffix else "old"
        server.objects[f"corpus/{clip.name}"] = clip.read_bytes()
        server.objects[f"corpus/{clip.stem}{suffix}"] = text.encode()

    def fetched():
        server.requests.clear()
        given = {"storage_options": server.options, "tokenizer": None}
        data = run("s3://speech/corpus", tmp_path, **given)
        keys = [path.removeprefix("/speech/") for how, path in server.requests if how == "GET"]
        return sorted(filter(server.objects.get, keys)), data.utterances["text"].to_pylist()

    assert fetched() == (sorted(server.objects), ["old"] * 7)
    assert fetched() == ([], ["old"] * 7)
    server.objects[f"corpus/{clip.stem}{suffix}"] = text.replace("old", "new").encode()
    assert fetched()[1] == ["old"] * 6 + ["new"]


def test_which_options_a_url_gets():
    given = {"anon": True, "s3://b/out": {"profile": "ours"}, "gs": {"token": "anon"}}
    with one_call(given, ["s3://b/out", "https://host/list.csv"]):
        assert options_for("s3a://b/out/x") == {"profile": "ours"}
        assert options_for("s3://b/outer") == options_for("zip://a::s3://c/d") == {"anon": True}
        assert options_for("gcs://b/x") == {"token": "anon"}
        assert options_for("https://host/list.csv") == {}
    with one_call({"headers": {"Authorization": "x"}}, ["https://host/list.csv"]):
        assert options_for("https://host/a.wav") and not options_for("https://host.org/a.wav")


def test_typed_options_and_their_secrets():
    typed = parse(["anon=False, requester-pays=true,secret=0123,sas_token=a=1&b=2", "{port: 22}"])
    assert typed == {
        **{"anon": False, "requester_pays": True, "port": 22},
        **{"secret": "0123", "sas_token": "a=1&b=2"},
    }
    nested = {"aws_access_key_id": "a", "aws_session_token": "b", "region_name": "c"}
    assert public(typed | {"client_kwargs": nested, "session": object()}) == {
        **{"anon": False, "requester_pays": True, "port": 22},
        "client_kwargs": {"region_name": "c"},
    }
    with pytest.raises(UsageError, match="NAME=VALUE") as refusal:
        parse('{"secret": "hunter2"')
    assert "hunter2" not in str(refusal.value)
