"""What a dataset's columns and file names mean."""

import pyarrow as pa
import pytest
from pyarrow import feather

from tests.corpus.helpers import read, refusal, rows, write
from tests.huggingface.common import clips, dataset, ids, write_parquet
from tests.support import DEMO_CORPUS, need_module

TIMES = {"begin_time": 300.5, "end_time": 310.0}  # as in MLS, GigaSpeech and AMI
README = """---
configs:
- config_name: clean
  data_files:
  - {split: train.100, path: "clean/a/*.parquet"}
  - {split: test, path: ["clean/b/*.parquet"]}
- config_name: all
  data_files:
  - {split: train, path: "*/a/*.parquet"}
---
# A dataset
"""


def one_row_each(root, *names):
    for name, row in zip(names, clips(), strict=False):
        write_parquet(root / name, [row])
    return root


@pytest.mark.parametrize(
    "names, split",
    [
        (["data/train-00000-of-00001-9f3a.parquet", "data/test-00000-of-00001.parquet"], "test"),
        (["train.parquet", "validation.parquet"], "dev"),
        (["en/train/0000.parquet", "en/test/0000.parquet"], "test"),
        (["train_0.parquet", "test_0.parquet"], "test"),
        (["de/train-00000-of-00001.parquet", "de/9_hours-00000-of-00001.parquet"], "9_hours"),
        (["en/train-00000-of-00001.parquet", "ko/train-00000-of-00001.parquet"], "ko/train"),
        (["en/0000.parquet", "ko/0000.parquet"], "ko"),
    ],
)
def test_several_splits_are_refused_until_one_is_picked(tmp_path, names, split):
    one_row_each(tmp_path, *names)
    assert "--split" in refusal(tmp_path)
    assert "--split" in refusal(tmp_path, split="other")
    assert list(rows(tmp_path, "text", split=split)) == ids(clips()[1:2])
    assert list(rows(tmp_path / "**/*.parquet", "text", split=split)) == ids(clips()[1:2])


def test_shards_of_one_split_need_no_choice(tmp_path):
    assert len(read(one_row_each(tmp_path / "a", "x.parquet", "y.parquet")).table) == 2
    part = read(one_row_each(tmp_path / "b", "data/train-00000-of-00003.parquet"), split="train")
    assert "only 1 of the split's 3 shards" in " ".join(part.notes)
    assert "train" in refusal(tmp_path / "b", split="test")


def test_the_readme_names_configs_and_splits(tmp_path):
    one_row_each(tmp_path, "clean/a/0.parquet", "clean/b/0.parquet", "other/a/0.parquet")
    write(tmp_path / "README.md", README)
    assert "all/train, clean/test, clean/train.100" in refusal(tmp_path)
    assert list(rows(tmp_path, "text", split="all/train")) == ids(clips()[0:3:2])
    assert list(rows(tmp_path, "text", split="train.100")) == ids(clips()[:1])


def test_fleurs_is_named_after_its_files(tmp_path):
    fleurs = [
        {"id": 7, "path": "/gone/x.wav", "audio": row["audio"], "gender": 0}
        | {"transcription": row["text"], "raw_transcription": row["text"] + "."}
        for row in clips()[:3]
    ]
    found = rows(write_parquet(tmp_path / "a.parquet", fleurs), "text")
    assert found == {row["id"]: row["text"] for row in clips()[:3]}


def test_other_repeated_ids_are_refused_with_what_to_type(tmp_path):
    shard = write_parquet(tmp_path / "a.parquet", [row | {"id": "x"} for row in clips()[:3]])
    assert "--columns id=none" in refusal(shard)
    assert list(rows(shard, "text", columns="id=none")) == ids(clips()[:3])
    copies = [write_parquet(tmp_path / name, clips()[:1]) for name in ("b.parquet", "c.parquet")]
    assert "stands twice" in refusal(copies)


def test_rows_without_a_name_of_their_own_go_by_their_place(tmp_path):
    table = [{"audio": {"bytes": b"1", "path": path}} for path in ("a.wav", None, "b.wav", "b.wav")]
    found = rows(write_parquet(tmp_path / "s.parquet", table), "source")
    assert list(found) == ["a", "s-000001", "s-000002", "s-000003"]


def test_other_times_need_the_users_word(tmp_path):
    shard = write_parquet(
        tmp_path / "a.parquet", [clips()[0] | {"start": 0.5, "end": 1.0, "duration": 0.5}]
    )
    message = refusal(shard)
    for columns, span in (("start=none,end=none", (0, -1)), ("start=start,end=end", (0.5, 1))):
        assert f"--columns {columns}" in message
        assert list(rows(shard, "start", "end", columns=columns).values()) == [span]


def test_two_audio_columns_are_refused(tmp_path):
    first, second = clips()[:2]
    shard = write_parquet(tmp_path / "a.parquet", [first | {"noisy": second["audio"]}])
    assert "--columns audio=audio" in refusal(shard)
    assert rows(shard, "member", columns="audio=noisy") == {first["id"]: second["audio"]["path"]}


def test_a_truncated_shard_never_passes_as_a_shorter_one(tmp_path):
    dataset().save_to_disk(tmp_path / "saved", num_shards=2)
    arrow = min((tmp_path / "saved").glob("*.arrow"))
    parquet = write_parquet(tmp_path / "set" / "a.parquet", clips())
    for shard in (arrow, parquet):
        data = shard.read_bytes()
        for size in (len(data) - 1, len(data) - 8, len(data) // 2, 30, 0):
            shard.write_bytes(data[:size])
            assert f"damaged, so that none of its rows can be used: {shard}" in refusal(
                shard.parent
            )
    arrow.unlink()
    assert f"lacks {arrow.name}" in refusal(arrow.parent)
    parquet.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(parquet)


def test_dataset_dictionaries_and_streams(tmp_path):
    both = need_module("datasets").DatasetDict(train=dataset(), test=dataset(clips()[:2]))
    assert "--split" in refusal(both)
    assert list(rows(both, "text", split="test")) == ids(clips()[:2])
    assert "hf://datasets/" in refusal(both["test"].to_iterable_dataset())


@pytest.mark.parametrize(
    "names, others",
    [
        ("id text speaker_id", {"file": "/gone/a.flac", "chapter_id": 7}),  # LibriSpeech
        ("id text speaker_id", {"path": "/gone/a.flac", "chapter_id": 7}),  # Zeroth
        ("id text", {"duration_ms": 900}),  # People's Speech
        ("path sentence client_id", {"up_votes": 2, "locale": "en", "segment": ""}),  # Common Voice
        ("id transcript speaker_id", {"original_path": "a.mp3", "audio_duration": 1.5} | TIMES),
        ("segment_id text speaker", {"audio_id": "POD1", "title": "A", "source": 1} | TIMES),
        ("audio_id text speaker_id", {"meeting_id": "EN2001a", "microphone_id": "H00"} | TIMES),
        ("audio_id raw_text speaker_id", {"language": 0, "gender": "male"}),  # VoxPopuli
    ],
)
def test_well_known_columns(tmp_path, names, others):
    table = [
        dict(zip(names.split(), [row["id"], row["text"], 19], strict=False))
        | {"audio": row["audio"], **others}
        for row in clips()[:2]
    ]
    found = rows(write_parquet(tmp_path / "a.parquet", table), "text", "speaker", "start", "end")
    speaker = "19" if len(names.split()) == 3 else None
    assert found == {row["id"]: (row["text"], speaker, 0, -1) for row in clips()[:2]}


def test_a_dataset_of_paths_names_loose_files(tmp_path):
    datasets = need_module("datasets")
    paths = {path.stem: str(path) for path in sorted(DEMO_CORPUS.rglob("*.flac"))[:2]}
    plain = datasets.Dataset.from_dict({"audio": list(paths.values()), "text": ["a", "b"]})
    cast = plain.cast_column("audio", datasets.Audio())
    cast.to_parquet(tmp_path / "a.parquet")
    for corpus in (plain, cast, tmp_path / "a.parquet", tmp_path):
        assert rows(corpus, "audio") == rows(corpus, "audio", columns="audio=audio") == paths


@pytest.mark.parametrize(
    "audio", [{"array": [0.1], "sampling_rate": 8000}, [{"bytes": b"1", "path": "a.wav"}]]
)
def test_no_path_is_read_in_place_of_other_embedded_audio(tmp_path, audio):
    shard = write_parquet(tmp_path / "a.parquet", [{"audio": audio, "path": "a.wav"}])
    write(tmp_path / "a.wav")
    assert "one datasets.Audio() in each row" in refusal(shard)


def test_columns_by_number_and_dotted_path(tmp_path):
    row = clips()[0]
    table = [{"audio": row["audio"], "tokens": [1], "line": "hello", "meta": {"who": "a"}}]
    shard = write_parquet(tmp_path / "a.parquet", table)
    found = rows(shard, "text", "speaker", columns="audio=1,text=3,speaker=meta.who")
    assert found == {row["id"]: ("hello", "a")}


def test_a_column_may_hold_the_real_splits(tmp_path):
    both = [clips()[0] | {"split": "train"}, clips()[1] | {"split": "test"}]
    shard = write_parquet(tmp_path / "data" / "train-00000-of-00001.parquet", both)
    for source in (tmp_path, shard, pa.Table.from_pylist(both), dataset(both)):
        assert list(rows(source, "text")) == ids(both)
        for row in both:
            assert list(rows(source, "text", split=row["split"])) == [row["id"]]
        assert "takes test, train" in refusal(source, split="dev")


def test_audio_beside_the_shards_is_counted_unless_a_row_names_it(tmp_path):
    named = clips()[1] | {"audio": {"bytes": None, "path": "named.wav"}}
    write_parquet(tmp_path / "train.parquet", [clips()[0], named])
    for name in ("named.wav", "extra.wav", "more.tar"):
        write(tmp_path / name)
    assert f"left out, such as {tmp_path}/extra.wav: 2." in " ".join(read(tmp_path).notes)


def test_compressed_arrow_is_not_called_damaged(tmp_path):
    feather.write_feather(pa.Table.from_pylist(clips()[:2]), tmp_path / "x.arrow", "zstd")
    assert "stores its audio compressed" in refusal(tmp_path / "x.arrow")
