"""Damage to any file of an OUT fails `verify`, and the same run mends it."""

import random
import shutil

import pytest

import asrbatch
from tests.pipeline.common import assert_same_data, run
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
    pointer.write_text(pointer.read_text().replace('"format": 1', '"format": 99'))
    for action in (asrbatch.open, asrbatch.clean, lambda out: run(DEMO_CORPUS, out)):
        with pytest.raises(asrbatch.AsrbatchError, match="upgrade asrbatch"):
            action(out)
