from tests.support import DEMO_CORPUS


def write_manifest(path, prefix, suffix=""):
    names = [clip.relative_to(DEMO_CORPUS) for clip in sorted(DEMO_CORPUS.rglob("*.flac"))]
    path.write_text("id,audio\n" + "".join(f"{n.stem},{prefix}{n}{suffix}\n" for n in names))
    return path


def assert_same_features(found, expected):
    assert list(found) == list(expected)
    assert all((found[id] == expected[id]).all() for id in expected)
