import pickle
import shutil
import struct

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asrbatch
from asrbatch.errors import AsrbatchError
from asrbatch.kaldi_io.archive import Entry, list_archive, read_ark, read_entries
from asrbatch.kaldi_io.tables import write_table
from tests.kaldi.common import assert_same_table, load_ark
from tests.kaldi.regenerate import STORED
from tests.support import kaldi, real_data

FEATURES = load_ark(STORED / "feats.ark")


def read_one(ark, place):
    return dict(read_entries([Entry("", ark, place)]))[""]


def read_all(location):
    table = dict(read_entries(list_archive(str(location))))
    assert all(x.dtype == np.float32 and x.flags.c_contiguous for x in table.values())
    return table


@pytest.mark.parametrize("name", ["feats.ark", "feats.txt"])
def test_binary_and_text(name):
    assert_same_table(read_all(STORED / name), FEATURES)


def test_doubles():
    assert_same_table(read_all(STORED / "speakers.ark"), load_ark(STORED / "speakers.ark"), 0, 1e-7)


@pytest.mark.parametrize("method", [2, 3, 5])
def test_each_compression(method):
    expected = load_ark(STORED / f"expanded{method}.ark")
    assert_same_table(read_all(STORED / f"compressed{method}.ark"), expected, atol=1e-5)


def test_a_compressed_matrix_is_the_same_alone_and_among_others(tmp_path):
    random = np.random.default_rng(0)
    shapes = zip(random.integers(1, 200, 300), random.choice([13] * 30 + [1, 40], 300), strict=True)
    table = {f"u{n}": random.normal(n, 1 + n, shape).astype("f4") for n, shape in enumerate(shapes)}
    write_table(f"ark:{tmp_path}/plain.ark", table.items())
    kaldi("copy-feats --compress=true ark:plain.ark ark:a.ark", cwd=tmp_path)
    kaldi("copy-feats ark:a.ark ark:expanded.ark", cwd=tmp_path)
    entries = list(list_archive(str(tmp_path / "a.ark")))
    entries.insert(7, Entry("gone", str(tmp_path / "gone.ark"), "0"))
    together = dict(read_entries(entries))
    assert list(together) == [entry.id for entry in entries]
    assert "missing file" in together.pop("gone")
    for id, ark, place, _ in entries[:7] + entries[8:]:
        np.testing.assert_array_equal(together[id], read_one(ark, place))
    for id, expected in load_ark(tmp_path / "expanded.ark").items():
        np.testing.assert_allclose(together[id], expected, atol=1e-6 * abs(expected).max())
    with open(tmp_path / "a.ark", "rb") as stream:
        assert_same_table(dict(read_ark(stream)), together, 0, 0)


@pytest.mark.parametrize("how", ["ark", "ark,t", "2", "3", "5"])
def test_ranges_as_kaldi_reads_them(tmp_path, how):
    compress = f"--compress=true --compression-method={how}" if how.isdigit() else ""
    flags = "ark" if compress else how
    kaldi(f"copy-feats {compress} ark:{STORED}/feats.ark {flags},scp:a.ark,a.scp", cwd=tmp_path)
    target = (tmp_path / "a.scp").read_text().splitlines()[1].split()[1]
    ranges = ["", "[0:0]", "[3:9]", "[3:9,1:2]", "[:,1:1]", "[20:23]", "[20:25]"]
    lines = [f"u{number} {target}{cut}\n" for number, cut in enumerate(ranges)]
    (tmp_path / "cut.scp").write_text("".join(lines))
    kaldi("copy-feats scp:cut.scp ark:cut.ark", cwd=tmp_path)
    assert_same_table(read_all(tmp_path / "cut.scp"), load_ark(tmp_path / "cut.ark"), atol=1e-5)


def test_a_real_recipes_features(tmp_path):
    folder = real_data("formats/manifests/lhotse/mini_librispeech2")
    kaldi(f"copy-feats scp:feats.scp ark:{tmp_path}/plain.ark", cwd=folder)
    assert_same_table(read_all(folder / "feats.scp"), load_ark(tmp_path / "plain.ark"), atol=2e-5)


def test_an_scp_as_people_save_it_and_away_from_its_recipe(tmp_path):
    (tmp_path / "data/train").mkdir(parents=True)
    (tmp_path / "my mfcc").mkdir()
    shutil.copy(STORED / "feats.ark", tmp_path / "my mfcc/raw.ark")
    (tmp_path / "one.mat").write_text(" [\n 1 2\n 3 4 ]\n")
    scp = tmp_path / "data/train/feats.scp"
    scp.write_text("\ufeff가\t./my mfcc/raw.ark:4 \r\n\r\n  b   one.mat[1:1]", "utf-8")
    assert_same_table(read_all(scp), {"가": FEATURES["a-1"], "b": np.array([[3, 4]])})


def test_a_url(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{tmp_path}/mfcc/raw.ark", (STORED / "feats.ark").read_bytes())
    memory.pipe(f"{tmp_path}/data/feats.scp", b"a-1 mfcc/raw.ark:4\n")
    assert_same_table(read_all(f"memory:/{tmp_path}/mfcc/raw.ark"), FEATURES)
    assert_same_table(read_all(f"memory:/{tmp_path}/data/feats.scp"), {"a-1": FEATURES["a-1"]})


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_executed(tmp_path):
    (tmp_path / "a.ark").write_bytes(b"u PKL" + pickle.dumps(Touches(tmp_path / "ran")))
    (tmp_path / "a.scp").write_text(f"c touch {tmp_path}/ran |\nu {tmp_path}/a.ark:2\nlone\n")
    piped, pickled, lone = list_archive(str(tmp_path / "a.scp"))
    assert "command" in piped.problem and "names no archive" in lone.problem
    assert "no Kaldi matrix" in read_one(pickled.ark, pickled.position)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content, place, message",
    [
        (b"[ 1 2\n 3 ]", "0", "uneven rows"),
        (b"[ 1 nan ]", "0", "NaN"),
        (b"[ 1 1e60 ]", "0", "infinite"),
        (b"[ 1 2", "0", "no closing"),
        (b"[ 1 2 ]", "99", "no Kaldi matrix"),
        (b"[ 1 2 ]", "0[0:4]", "rows lies outside"),
        (b"[ 1 2 ]", "0[1:1]", "rows lies outside"),
        (b"[ 1 2 ]", "0[0:0,1:2]", "columns lies outside"),
        (b"[ 1 2 ]", "0[x]", "a range is"),
        (b"\0BCM3 " + struct.pack("<ffii", 3e38, 3e38, 1, 1) + b"\xff", "0", "infinite"),
        (b"\0BCM " + struct.pack("<ffii", 0, float("nan"), 1, 1) + bytes(9), "0", "NaN"),
        (b"\0BFV \4\0\0\0\0", "0", "vector"),
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**20), "0", "ends inside"),
        (b"\0BFM " + struct.pack("<bibi", 4, -1, 4, 3), "0", "impossible size"),
    ],
)
def test_a_bad_entry_is_one_bad_utterance(tmp_path, content, place, message):
    (tmp_path / "a").write_bytes(content)
    assert message in read_one(str(tmp_path / "a"), place)


def test_a_cut_archive_is_not_taken_for_a_shorter_one(tmp_path):
    (tmp_path / "a.ark").write_bytes((STORED / "feats.ark").read_bytes()[:100])
    with pytest.raises(AsrbatchError, match="from 'a-2' on: the file ends inside a matrix"):
        list(list_archive(str(tmp_path / "a.ark")))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.booleans())
def test_what_is_written_is_read_across_buffers(tmp_path_factory, lengths, binary):
    table = {
        f"{'말' * length}{number}": np.arange(length * 2, dtype=np.float32).reshape(-1, 2)
        for number, length in enumerate(lengths)
    }
    base = tmp_path_factory.getbasetemp() / "written"
    write_table(f"ark,scp:{base}.ark,{base}.scp", table.items(), binary)
    assert list(list_archive(f"{base}.ark")) == list(list_archive(f"{base}.scp"))
    ours = read_all(f"{base}.ark")
    assert all(np.array_equal(ours[key], matrix) for key, matrix in table.items())


def test_an_empty_matrix_is_skipped_unless_its_duration_filters_it(tmp_path):
    write_table(f"ark:{tmp_path}/a.ark", [*FEATURES.items(), ("empty", np.empty((0, 0), "f4"))])
    plain = asrbatch.run(tmp_path / "a.ark", tmp_path / "plain", max_skipped="1")
    assert plain.skipped == {"empty": "too short: its matrix is empty"}
    filtered = asrbatch.run(tmp_path / "a.ark", tmp_path / "filtered", min_duration=0.005)
    assert not filtered.skipped and list(filtered) == list(plain)
