import re
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.errors import AsrbatchError
from asrbatch.nnet import AddShift, Nnet, Rescale, Splice
from tests.kaldi.common import assert_same_info, assert_same_table, command, load_ark
from tests.kaldi.regenerate import STORED, regenerate
from tests.support import command_line, kaldi

PROTO = "<Splice> <InputDim> 13 <OutputDim> 143 <BuildVector> -5:5 </BuildVector>"
FINAL = Nnet.from_bytes((STORED / "final.nnet").read_bytes())


@pytest.fixture
def here(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_stored_outputs_are_what_kaldi_gives(tmp_path):
    regenerate(tmp_path)
    assert_same_info((tmp_path / "final.info").read_text(), (STORED / "final.info").read_text())
    for path in set(STORED.iterdir()) - {STORED / "final.info"}:
        assert (tmp_path / path.name).read_bytes() == path.read_bytes(), path.name


def test_files_are_kaldis_byte_for_byte(here):
    assert command("nnet", "init", "splice.proto", "ours") == 0
    assert (here / "ours").read_bytes() == (here / "splice.nnet").read_bytes()
    assert command("nnet", "concat", "--binary=false", "final.nnet", "ours") == 0
    assert (here / "ours").read_bytes() == (here / "final.txt").read_bytes()
    assert FINAL.to_bytes(binary=True) == (here / "final.nnet").read_bytes()
    assert_same_info(FINAL.info() + "\n", (here / "final.info").read_text())


def test_the_recipe_matches_stored_kaldi(here):
    assert command("nnet", "from-cmvn", "global.stats", "cmvn.nnet") == 0
    assert command("nnet", "concat", "splice.nnet", "cmvn.nnet", "ours.nnet") == 0
    assert command("nnet", "forward", "ours.nnet", "feats.ark", "ours.ark") == 0
    assert_same_table(load_ark("ours.ark"), load_ark("forward.ark"), atol=2e-5)
    assert command("nnet", "forward", "final.nnet", "feats.ark", "ours.ark") == 0
    assert (here / "ours.ark").read_bytes() == (here / "forward.ark").read_bytes()


@pytest.mark.parametrize("binary", ["--binary=true", "--binary=false"])
def test_each_program_in_both_directions(here, binary):
    (here / "all.proto").write_text(
        "<NnetProto>\n<Splice> <InputDim> 3 <OutputDim> 6 <ReadVector> [ -1 1 ]\n"
        "<AddShift> <InputDim> 6 <OutputDim> 6\n"
        "<Rescale> <InputDim> 6 <OutputDim> 6 <InitParam> 2.5 <LearnRateCoef> 0.1\n</NnetProto>\n"
    )
    kaldi(f"nnet-initialize {binary} all.proto theirs")
    assert command("nnet", "init", binary, "all.proto", "ours") == 0
    assert (here / "ours").read_bytes() == (here / "theirs").read_bytes()
    assert Nnet.from_bytes((here / "theirs").read_bytes()).info() + "\n" == (
        kaldi("nnet-info ours").stdout
    )

    options = [binary, "--std-dev=0.5", "--var-floor=0.3", "--learn-rate-coef=0.25"]
    kaldi(f"copy-matrix {binary} global.stats s; cmvn-to-nnet {shlex.join(options)} s theirs")
    assert command("nnet", "from-cmvn", *options, "s", "ours") == 0
    assert_same_info(kaldi("nnet-info ours").stdout, kaldi("nnet-info theirs").stdout)

    kaldi("nnet-forward --feature-transform=splice.nnet ours ark:feats.ark ark:theirs.ark")
    forward = ["nnet", "forward", binary, "--feature-transform=splice.nnet", "theirs"]
    assert command(*forward, "ark:feats.txt", "ark,scp:o.ark,o.scp") == 0
    kaldi("copy-feats scp:o.scp ark:ours.ark")
    assert_same_table(load_ark("ours.ark"), load_ark("theirs.ark"), atol=2e-5)


def test_forward_in_a_pipe_writes_kaldis_text(here):
    ours = shlex.join(command_line("nnet", "forward", "final.nnet", "ark,s,cs:-", "ark,t:-"))
    theirs = kaldi("copy-feats ark:forward.ark ark,t:-").stdout
    assert kaldi(f"copy-feats ark:feats.ark ark:- | {ours}").stdout == theirs


def test_forward_passes_empty_matrices_and_devices(here):
    (here / "in.ark").write_bytes(b"none  [ ]\n" + (here / "feats.ark").read_bytes())
    assert command("nnet", "forward", "final.nnet", "in.ark", "out.ark") == 0
    assert kaldi("feat-to-len ark:out.ark ark,t:-").stdout.split()[:4] == ["none", "0", "a-1", "1"]
    (here / "null").symlink_to("/dev/null")
    assert command("nnet", "forward", "final.nnet", "in.ark", "null") == 0
    assert (here / "null").is_char_device()


def test_kaldi_finds_an_ark_in_the_home_folder(here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    assert command("nnet", "forward", "final.nnet", "feats.ark", "ark,scp:~/o.ark,~/o.scp") == 0
    assert (here / "o.scp").read_text().startswith(f"a-1 {here}/o.ark:4\n")


def test_constant_columns_in_kaldis_rounded_statistics(here, capsys):
    rows = "".join(f"\n{row} -15.942385 19.3 7.77" for row in range(999))
    (here / "in.ark").write_text(f"u [{rows} ]\n")
    kaldi("compute-cmvn-stats ark:in.ark s")
    assert command("nnet", "from-cmvn", "s", "ours") == 0
    assert "scale 1: 1, 2, 3" in capsys.readouterr().err
    assert list(Nnet.from_bytes((here / "ours").read_bytes()).components[1].values[1:]) == [1] * 3


@pytest.mark.parametrize(
    "typed",
    [
        PROTO,
        f"\ufeff<NnetProto>\r\n\r\n\t{PROTO}  \r\n</NnetProto>",
        f"# eleven frames\n{PROTO.lower()} # of 13\n",
        PROTO.replace(" ", "\n"),
        PROTO.replace(" ", "\N{NO-BREAK SPACE}").replace("-", "\N{MINUS SIGN}"),
        "<Splice><OutputDim>143<InputDim>13<BuildVector>-5 : -1, 0, 1:1:5</BuildVector>",
        "<Splice> <InputDim> 13 <OutputDim> 143 <ReadVector> [-5 -4 -3 -2 -1 0 1 2 3 4 +5]",
    ],
)
def test_prototypes_as_people_type_them(typed):
    assert Nnet.from_proto(typed.encode()) == Nnet((Splice(13, range(-5, 6)),))


def test_optional_parts_of_a_file():
    nnet = Nnet.from_bytes(b"<splice> 2 1\r\n[-1 0]\n<ADDSHIFT> 2 2 [ 1\n2e0 ]")
    assert nnet == Nnet((Splice(1, (-1, 0)), AddShift([1, 2], learn_rate_coef=1)))


@pytest.mark.parametrize(
    "action, content, message",
    [
        ("init", PROTO.replace("143", "140"), "11 offsets give 143"),
        ("init", PROTO.replace("-5:5", "5:-5"), "ascending"),
        ("init", PROTO.replace("-5:5", "0:99999999999"), "more than 1,048,576 offsets"),
        ("init", PROTO.replace("13", "99999999999"), "from 1 to 1,048,576"),
        ("init", PROTO.replace("13", "13.5"), "whole number but found '13.5'"),
        ("init", PROTO.replace(" </BuildVector>", ""), "expected </BuildVector>"),
        ("init", PROTO.replace("<InputDim>", "<InputDims>"), "<InputDims>"),
        ("init", f"{PROTO}\n{PROTO}", "gives 143 columns, but component 2, <Splice>, takes 13"),
        ("init", f"{PROTO}\n<Softmax> <InputDim> 143 <OutputDim> 143", "<Softmax> is not supp"),
        ("init", "", "no nnet1 component"),
        ("concat", PROTO, "asrbatch nnet init"),
        ("concat", (STORED / "global.stats").read_bytes(), "asrbatch nnet from-cmvn"),
        ("concat", (STORED / "feats.ark").read_bytes(), "an ark or an scp"),
        ("concat", "spk /data/cmvn.ark:4\n", "an ark or an scp"),
        ("concat", "<AddShift> 2 2 [ 1 nan ]", "not finite"),
        ("concat", "<AddShift> 3 3 [ 1 2 ]", "it has 2 values"),
        ("concat", "\0B<Nnet> <AffineTransform> \4", "<AffineTransform> is not supported"),
        ("from-cmvn", "u1  [\n 1 2\n 3 0 ]\n", "compute-cmvn-stats scp:feats.scp global.stats"),
        ("from-cmvn", "spk /data/cmvn.ark:4\n", "per-utterance or per-speaker"),
        ("from-cmvn", (STORED / "speakers.ark").read_bytes(), "per-utterance or per-speaker"),
        ("from-cmvn", " [\n 0 0\n 0 0 ]\n", "no frames"),
        ("from-cmvn", " [ 1 2 3 ]\n", "1 x 3"),
        ("from-cmvn", '{"mean_stat": [1], "var_stat": [2], "frame_num": 1}', "it is JSON"),
        ("from-cmvn", "", "not a Kaldi matrix"),
    ],
)
def test_bad_files_get_one_line(tmp_path, capsys, action, content, message):
    (tmp_path / "in").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert command("nnet", action, tmp_path / "in", tmp_path / "out") == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "source, message",
    [
        ("forward.ark", "a-1 has 21 columns, but the transform takes 3"),
        ("cut.ark", "ends inside a matrix"),
        ("ark:touch ran |", "none is run"),
        ("gone.scp", "missing file"),
        ("splice.nnet", "neither"),
        ("absent.ark", "does not exist"),
        (".", "name a file in it, such as feats.scp"),
        ("own.scp", "holds the input's features"),
    ],
)
def test_a_failed_forward_leaves_the_old_output(here, capsys, source, message):
    (here / "cut.ark").write_bytes((here / "feats.ark").read_bytes()[:-1])
    (here / "gone.scp").write_text("a feats.ark:4\nb gone.ark:4\n")
    (here / "own.scp").write_text("a feats.ark:4\nb out.ark:4\n")
    (here / "out.ark").write_text("old")
    before = set(here.iterdir())
    assert command("nnet", "forward", "final.nnet", source, "out.ark") != 0
    assert message in capsys.readouterr().err
    assert (here / "out.ark").read_text() == "old" and set(here.iterdir()) == before


def test_a_permissive_ark_gives_all_that_is_whole(here, capsys):
    compressed = (STORED / "compressed2.ark").read_bytes()
    (here / "cut.ark").write_bytes(b"bad [ 1 nan 3 ]\n" + compressed[:-1])
    *whole, (last, _) = load_ark(STORED / "expanded2.ark").items()
    assert command("nnet", "forward", "final.nnet", "ark,p:cut.ark", "out.ark") == 0
    expected = {key: FINAL.forward(matrix) for key, matrix in whole}
    assert_same_table(load_ark(here / "out.ark"), expected, atol=1e-5)
    told = capsys.readouterr().err
    assert "skipped bad: the matrix holds NaN" in told and f"from {last!r} on" in told


@pytest.mark.parametrize("output", ["o.scp", "scp:o.scp", "scp,ark:o.scp,o.ark", "ark,scp:o,o"])
def test_an_scp_is_written_only_after_its_ark(here, capsys, output):
    assert command("nnet", "forward", "final.nnet", "feats.ark", output) == 2
    assert "use ark,scp:OUT.ark,OUT.scp" in capsys.readouterr().err


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=6), st.integers(1, 12), st.booleans())
def test_forward_is_the_definition_and_leaves_its_input(offsets, count, splices):
    random = np.random.default_rng(count)
    features = random.normal(size=(count, 2)).astype(np.float32)
    rows = np.clip(np.arange(count)[:, None] + offsets, 0, count - 1)
    spliced = features[rows].reshape(count, -1)
    shift, scale = random.normal(size=(2, spliced.shape[1])).astype(np.float32)
    expected = (spliced + shift) * scale
    nnet = Nnet((Splice(2, offsets), AddShift(shift), Rescale(scale)))
    assert Nnet.from_bytes(nnet.to_bytes(binary=True)) == nnet
    nnet, source = (nnet, features) if splices else (nnet.after_splice(), spliced)
    before = source.copy()
    assert np.array_equal(nnet.forward(source), expected)
    assert np.array_equal(source, before)


@pytest.mark.parametrize("binary", [False, True])
def test_a_file_cut_inside_a_component_is_refused(binary):
    data = FINAL.to_bytes(binary)
    for match in re.finditer(rb"<(Splice|AddShift|Rescale)>.*?(?=\s?<!End)", data, re.DOTALL):
        for size in range(match.start() + 1, match.end()):
            with pytest.raises(AsrbatchError):
                Nnet.from_bytes(data[:size])
