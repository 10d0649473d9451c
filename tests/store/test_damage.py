"""Damage to any file of an OUT fails `verify`, and the same run mends it."""

import random
import shutil

import pytest

import asrbatch
from asrbatch.store import arrays, verify
from tests.pipeline.common import assert_same_data, noise, run
from tests.support import DEMO_CORPUS, cli


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(DEMO_CORPUS, tmp_path_factory.mktemp("whole") / "out")


def damage(path, how):
    data = bytearray(path.read_bytes())
    if how == "deleted":
        path.unlink()
    elif how == "truncated":
        path.write_bytes(data[: len(data) // 2])
    else:
        data[random.Random(path.name).randrange(len(data))] ^= 4
        path.write_bytes(data)


@pytest.mark.parametrize("how", ["deleted", "truncated", "flipped"])
@pytest.mark.parametrize(
    "pattern",
    [
        "features.zarr/parts/*/features/c/0/0",
        "features.zarr/parts/*/spliced/c/0/0",
        "features.zarr/parts/*/sums/c/0/0",
        "features.zarr/parts/*/features/zarr.json",
        "features.zarr/parts/*/zarr.json",
        "features.zarr/parts/zarr.json",
        "records/*",
        "generations/*/utterances.parquet",
        "generations/*/manifest.json",
        "generations/*/tokenizer/tokens.txt",
        "cmvn.stats",
        "features.zarr/zarr.json",
    ],
)
def test_damage_is_found_and_mended(whole, tmp_path, pattern, how):
    out = shutil.copytree(whole.generation.out, tmp_path / "out")
    (path,) = out.glob(pattern)
    damage(path, how)
    assert asrbatch.verify(out, forget_damaged=True)
    assert_same_data(run(DEMO_CORPUS, out), whole)
    assert asrbatch.verify(out) == []


def test_the_command_names_the_file_and_the_way_out(whole, tmp_path):
    out = shutil.copytree(whole.generation.out, tmp_path / "out")
    assert "is whole" in cli("verify", out).stdout
    (shard,) = out.glob("features.zarr/parts/*/spliced/c/0/0")
    damage(shard, "flipped")
    done = cli("verify", out, status=1)
    assert str(shard) in done.stdout
    assert "--forget-damaged" in done.stderr


def test_a_later_format_is_refused(whole, tmp_path):
    out = shutil.copytree(whole.generation.out, tmp_path / "out")
    pointer = out / "current.json"
    pointer.write_text(pointer.read_text().replace('"format": 2', '"format": 99'))
    for action in (asrbatch.open, asrbatch.clean, lambda out: run(DEMO_CORPUS, out)):
        with pytest.raises(asrbatch.AsrbatchError, match="upgrade asrbatch"):
            action(out)


def test_an_overwrite_during_verify_is_no_damage(whole, tmp_path, monkeypatch):
    out, check_part = shutil.copytree(whole.generation.out, tmp_path / "out"), verify.check_part

    def overwrite_first(*arguments):
        monkeypatch.undo()
        run(DEMO_CORPUS, out, overwrite=True)
        return check_part(*arguments)

    monkeypatch.setattr(verify, "check_part", overwrite_first)
    assert asrbatch.verify(out) == []
    assert asrbatch.open(out).generation.name != whole.generation.name


def test_mistakes_name_the_way_out(whole):
    out = whole.generation.out
    with pytest.raises(asrbatch.UsageError, match=f"give {out}$"):
        asrbatch.open(f"{out}/features.zarr")
    with pytest.raises(asrbatch.UsageError, match="did you mean --workers"):
        asrbatch.verify(out, worker=2)


def swap(a, b):
    first = a.read_bytes()
    a.write_bytes(b.read_bytes())
    b.write_bytes(first)


@pytest.mark.parametrize("array", ["features", "spliced"])
@pytest.mark.parametrize("other", ["shard", "part"])
def test_a_misplaced_shard_raises_even_in_an_open_reader(tmp_path, monkeypatch, array, other):
    monkeypatch.setattr(arrays, "_SHARD_BYTES", 1 << 14)
    for name in "ab":
        noise(tmp_path / "corpus" / f"{name}.wav", 8)
        data = run(tmp_path / "corpus", tmp_path / "out")
    view = data if array == "features" else data.spliced
    view["a"]
    a, b = (tmp_path / "out/features.zarr/parts" / p for p in data.utterances["part"].to_pylist())
    swap(a / array / "c/0/0", a / array / "c/1/0" if other == "shard" else b / array / "c/0/0")
    for reader in (view, asrbatch.open(tmp_path / "out").spliced if array == "spliced" else data):
        with pytest.raises(asrbatch.DamagedStore):
            reader["a"]
    assert asrbatch.verify(tmp_path / "out")
