import gzip
import json
import unicodedata

import numpy as np
import pytest
import soundfile

from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.read import read_corpus
from asrbatch.corpus.table import SCHEMA
from asrbatch.errors import AsrbatchError


def nfd(text):
    return unicodedata.normalize("NFD", text)


def tidy(text):
    text = text.replace("\0", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", text).split())


def write(path, content=""):
    data = content if isinstance(content, bytes) else content.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def silence(path, seconds, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(seconds * rate, np.int16), rate)
    return path


def make(root, *names, **contents):
    for name in names:
        write(root / name)
    for name, content in contents.items():
        write(root / name.replace("_scp", ".scp"), content)
    return root


def jsonl(path, *records):
    return write(path, "".join(json.dumps(record) + "\n" for record in records))


def read(sources, **options):
    corpus = read_corpus(sources, CorpusOptions(**options))
    corpus.table.validate(full=True)
    ids = corpus.table["id"].to_pylist()
    assert corpus.table.select(SCHEMA.names).schema == SCHEMA
    assert ids == sorted(set(ids), key=str.encode)
    for name in ("id", "audio", "source", "start", "end", "channel"):
        assert not corpus.table[name].null_count
    return corpus


def rows(sources, *names, **options):
    """Each id's value in one column, or its values in several."""
    listed = read(sources, **options).table.to_pylist()
    listed = [
        row | {"command": row["source"] == "command", "features": row["member"]} for row in listed
    ]
    return {
        row["id"]: tuple(row[name] for name in names) if len(names) > 1 else row[names[0]]
        for row in listed
    }


def refusal(sources, **options):
    with pytest.raises(AsrbatchError) as caught:
        read(sources, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
