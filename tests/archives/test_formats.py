"""The bytes of members, from archives as real programs write them, whole or not."""

import gzip
import random
import subprocess
import tarfile
import zipfile

import pytest

from asrbatch import files
from asrbatch.audio.sources import Address, archives, audio_sources
from asrbatch.errors import BadAudio, UsageError
from asrbatch.files.archives import inflate
from asrbatch.files.patterns import expand
from tests.archives.common import packed_bytes, serving, tar, zipped
from tests.corpus.helpers import refusal, rows, write
from tests.support import need_program


def clips(count, size=3000, seed=0):
    """Bytes that deflate both stores and codes."""
    chance = random.Random(seed)

    def clip():
        data = chance.randbytes(chance.randrange(1, size))
        return data if chance.random() < 0.3 else data.translate(bytes(range(32)) * 8)

    return {f"u{number:03d}": clip() for number in range(count)}


def named(audio, folder=""):
    return {f"{folder}{id}.wav": data for id, data in audio.items()}


@pytest.mark.parametrize("form", ["gnu", "pax", "ustar"])
@pytest.mark.parametrize("flags", [[], ["-z"], ["-b", "256"]])
def test_gnu_tar_with_long_names_and_links(tmp_path, form, flags):
    audio, deep = clips(5), tmp_path / "in" / ("긴" * 20) / ("b" * 60)
    for name, data in named(audio).items():
        write(deep / name, data)
    write(deep / "._u000.wav", "macOS")
    write(tmp_path / "in" / "a.wav", b"linked")
    (tmp_path / "in" / "hard.wav").hardlink_to(tmp_path / "in" / "a.wav")
    (deep / "soft.wav").symlink_to("../../a.wav")
    command = [need_program("tar"), f"--format={form}", *flags, "-cf", "x.tar", "-C", "in", "."]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert packed_bytes(tmp_path / "x.tar") == audio | dict.fromkeys(
        ["a", "hard", "soft"], b"linked"
    )


def test_joined_tars_and_joined_gzip_streams(tmp_path):
    audio = clips(40, 60_000)
    members = list(named(audio).items())
    joined = b"".join(tar(tmp_path / "x", some).read_bytes() for some in (members[:9], members[9:]))
    (tmp_path / "a.tar").write_bytes(joined)
    streams = (gzip.compress(joined[n : n + 200_000], 1) for n in range(0, len(joined), 200_000))
    (tmp_path / "b.tgz").write_bytes(b"".join(streams))
    assert packed_bytes(tmp_path / "a.tar") == packed_bytes(tmp_path / "b.tgz") == audio
    assert packed_bytes(tmp_path / "b.tgz", slice(25, None)) == dict(list(audio.items())[25:])


@pytest.mark.parametrize("seed", range(3))
def test_any_members_of_a_gzip_file_from_their_seek_points(tmp_path, seed):
    audio, chance = clips(100, 80_000, seed), random.Random(seed)
    path = tar(tmp_path / "x.tar.gz", named(audio), compresslevel=1 + 3 * seed)
    assert len(set(rows(path, "seek_point").values())) > 5
    keep = slice(chance.randrange(50), None, chance.choice([1, 7, 40]))
    assert packed_bytes(path, keep) == dict(list(audio.items())[keep])


def test_members_without_seek_points_cost_one_pass_in_all(tmp_path):
    audio = clips(200, 150_000)
    path = tar(tmp_path / "x.tgz", named(audio), compresslevel=1)
    places = rows(path, "member", "member_offset", "member_size")
    with serving(tmp_path) as (url, requests):
        for id in ("u190", "u003", "u199", "u180", "u185"):
            reader = audio_sources()["gzip"].open(Address(f"{url}/x.tgz", *places[id]))
            assert reader.read(0, reader.size) == audio[id]
    assert sum(size for _, size in requests) < 2 * path.stat().st_size


@pytest.mark.parametrize("name", ["x.tar", "x.tgz", "x.zip"])
def test_a_long_member_is_streamed_and_can_be_read_backwards(tmp_path, monkeypatch, name):
    monkeypatch.setattr(archives, "_HELD_BYTES", 1000)
    data = random.Random(0).randbytes(5_000_000)
    path = (zipped if "zip" in name else tar)(tmp_path / name, {"a.wav": "x", "b.wav": data})
    source, *where = rows(path, "source", "audio", "member", "member_offset", "member_size")["b"]
    reader = audio_sources()[source].open(Address(*where))
    for start in (4_999_000, 10, 3_000_000):
        assert reader.read(start, 2000) == data[start : start + 2000]
    reader.close()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zips_that_were_streamed_or_cut_into_parts(tmp_path, method):
    class Pipe:
        data = bytearray()

        def flush(self):
            pass

        def write(self, more):
            self.data += more
            return len(more)

    audio = clips(20)
    with zipfile.ZipFile(Pipe(), "w", method) as archive:
        for name, data in named(audio, "folder\\").items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(data)
    for start in range(0, len(Pipe.data), 5000):
        write(tmp_path / f"x.zip.part{start}", bytes(Pipe.data[start : start + 5000]))
    assert packed_bytes(tmp_path) == packed_bytes(tmp_path / "x.zip.part*") == audio
    (tmp_path / "x.zip.part10000").unlink()
    assert "x.zip.part0: truncated" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.zip"])
def test_an_archive_cut_anywhere_never_passes_as_a_shorter_one(tmp_path, name):
    path = (zipped if "zip" in name else tar)(tmp_path / name, named(clips(8)))
    whole = path.read_bytes()
    end = len(whole.rstrip(b"\0")) if name == "x.tar" else len(whole)
    for size in [*range(0, end, 512), end - 1]:
        path.write_bytes(whole[:size])
        assert f"{path}: truncated" in refusal(path), size


def test_a_damaged_tar_says_what_is_lost(tmp_path):
    path = tar(tmp_path / "x.tar", named(clips(60)))
    whole = path.read_bytes()
    with tarfile.open(path) as archive:
        tenth, next_but_one = (archive.getmember(f"u{n:03d}.wav").offset for n in (10, 12))
    for broken in (
        whole[:tenth] + b"v" + whole[tenth + 1 :],
        whole[:tenth].ljust(len(whole), b"\0"),  # a download that made room first
        whole[:tenth].ljust(next_but_one, b"\0") + whole[next_but_one:],
    ):
        path.write_bytes(broken)
        message = refusal(path)
        assert f"{path}: damaged" in message
        assert "lost from its file number 10, 'u009.wav'" in message


def test_a_flipped_bit_fails_the_checksum(tmp_path):
    members = {"a.wav": random.Random(0).randbytes(9000)}
    for path in tar(tmp_path / "x.tgz", members), zipped(tmp_path / "x.zip", members):
        data = bytearray(path.read_bytes())
        data[4000] ^= 1
        path.write_bytes(data)
    assert "x.tgz: damaged" in refusal(tmp_path / "x.tgz")
    with pytest.raises(BadAudio, match="checksum"):
        packed_bytes(tmp_path / "x.zip")


@pytest.mark.parametrize("member", ["a.wav", "a.txt"])
def test_a_member_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch, member):
    monkeypatch.setattr(inflate, "RATIO_FROM_BYTES", 1 << 20)
    members = named(clips(30, 9000)) | {member: bytes(4 << 20)}
    for path in tar(tmp_path / "x.tgz", members), zipped(tmp_path / "x.zip", members):
        assert "beyond the limits" in refusal(path)
        assert member in refusal(path)


def test_names_that_lead_out_of_the_archive_are_only_names(tmp_path):
    path = tar(tmp_path / "in" / "x.tar", {"../../a.wav": "1", "/b.wav": "2"})
    assert packed_bytes(path) == {"a": b"1", "b": b"2"}
    assert list(tmp_path.rglob("*.*")) == [path]


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.zip"])
def test_a_remote_archive_takes_few_requests_and_two_passes_at_most(tmp_path, name):
    audio = clips(300, 60_000)
    path = (zipped if "zip" in name else tar)(tmp_path / name, named(audio))
    with serving(tmp_path) as (url, requests):
        assert packed_bytes(f"{url}/{name}?token=1", slice(150, None)) == dict(
            list(audio.items())[150:]
        )
    assert len(requests) < 12
    assert sum(size for _, size in requests) < (0.6 if "zip" in name else 1.6) * path.stat().st_size


def test_ranges_and_patterns(tmp_path):
    names = ["a/s-08.tar", "a/s-09.tar", "a/s-10.tar", "a/.s-11.tar", "b/c/s-00.tar"]
    for root in (str(tmp_path), f"memory://{tmp_path.name}"):
        for name in names:
            files.write(f"{root}/{name}", b"")
        for pattern, expected in {
            "a/s-{08..10}.tar": names[:3],
            "a/s-_OP_08..09_CL_.tar": names[:2],
            "a/*.tar": names[:3],
            "a/s-0?.tar": names[:2],
            "{a,b/c}/*0.tar": [names[2], names[4]],
            "**/*.tar": [*names[:3], names[4]],
            "*/c": ["b/c"],
            "none/*.tar": ["none/*.tar"],
        }.items():
            assert expand(f"{root}/{pattern}") == [f"{root}/{name}" for name in expected]
    with pytest.raises(UsageError, match="limit"):
        expand("/s-{0..99999999999}.tar")
