"""Tells each source's layout, and reads them all into one corpus."""

from typing import Any

from asrbatch import files
from asrbatch.corpus import folder, kaldi
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.table import Corpus, combine
from asrbatch.corpus.tree import list_tree
from asrbatch.errors import AsrbatchError


def read_corpus(sources: Any, options: CorpusOptions) -> Corpus:
    listings = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        location = files.resolve(source)
        if not files.exists(location):
            raise AsrbatchError(f"{location} does not exist; check the path")
        if files.exists(scp := files.join(location, "wav.scp")):
            listings.append(kaldi.read_wav_scp(scp, options.encoding))
        else:
            listings.append(folder.read_folder(location, list_tree(location), options.encoding))
    return combine(listings, options)
