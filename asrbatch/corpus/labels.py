"""A JSON label file for each recording, as AI-Hub ships them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch.corpus import documents
from asrbatch.corpus.arrays import concat, replace
from asrbatch.corpus.batching import Column, whole
from asrbatch.corpus.columns import list_manifest
from asrbatch.corpus.json_blocks import Record, parse_text
from asrbatch.corpus.lines import read_texts
from asrbatch.corpus.matching import unpaired
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.origin import Origin
from asrbatch.corpus.rule import Manifest, Unclear
from asrbatch.corpus.suffixes import AUDIO_NAME
from asrbatch.corpus.table import Listing
from asrbatch.corpus.transcripts import Names, pair
from asrbatch.errors import AsrbatchError

_RECORDS_SEARCHED = 100


def read_labels(
    listing: Listing, root: str, paths: Column, options: CorpusOptions
) -> list[Listing] | None:
    """The utterances of a folder's audio, by those of its JSON files, `paths`, that share a stem.

    None if they give no transcripts. Audio without a label stays as it is.
    """
    labels = whole(concat(root, paths))
    names = Names.of(labels)
    names.stem = replace(names.stem, AUDIO_NAME, "")
    found = whole(pair(Names.of(listing.columns["audio"]), names))
    if not len(labelled := pc.indices_nonzero(found.is_valid()).to_numpy()):
        return None
    manifest, owners, problems = _read(labels.take(found.drop_null()), options)
    if not len(owners):
        return None
    owners = labelled[owners]
    located = {name: listing.columns[name].take(owners) for name in ("id", "audio")}
    try:
        result = list_manifest(manifest, options, located)
    except Unclear as error:
        if options.columns:
            raise
        listing.notes.append(f"JSON files beside the audio were not read: {error}.")
        return None
    if "raw_text" not in result.columns and not options.columns:
        listing.notes += result.notes
        return None
    for name in ("speaker", "raw_text"):
        if name not in result.columns and name in listing.columns and not manifest.lists:
            result.columns[name] = listing.columns[name].take(owners)
    result.ids_from_paths = result.id_remedy is None
    result.notes += listing.notes
    result.transcripts_without_audio = unpaired(found, len(labels)).true_count
    causes = {labelled[row]: cause for row, cause in problems.items()}
    listing.skip(np.isin(np.arange(len(listing)), list(causes)), lambda row: causes[row])
    return [result, listing.select(np.setdiff1d(np.arange(len(listing)), owners))]


def read_naming_audio(root: str, paths: Column, options: CorpusOptions) -> Listing:
    """Label files that name their audio, in the field that --columns gives."""
    manifest, _, problems = _read(whole(concat(root, paths)), options)
    for cause in problems.values():
        raise AsrbatchError(cause)
    return list_manifest(manifest, options)


def _read(labels: pa.Array, options: CorpusOptions) -> tuple[Manifest, np.ndarray, dict[int, str]]:
    """The labels' rows, the file of each, and why any file could not be read."""
    texts, faults = read_texts(labels, options.encoding)
    problems = {row: f"unreadable label: {fault}" for row, fault in faults.items()}
    locations, records = labels.to_pylist(), dict[int, list[Record]]()
    for file, text in enumerate(texts):
        try:
            records[file] = parse_text(text.as_py() or "", locations[file])
        except AsrbatchError as error:
            problems[file] = f"unreadable label: {error}"
    if len(problems) == len(labels) and options.columns:
        raise AsrbatchError(problems[0])
    firsts = [some[0] for some in list(records.values())[:_RECORDS_SEARCHED] if some]
    lists = documents.nested_lists(firsts, options.chosen)
    rows, owners, numbers = [], [], list[int]()
    for file in list(records):
        some = [row for record in records.pop(file) for row in documents.unnest(record, lists)]
        rows += some
        owners += [file] * len(some)
        numbers += range(1, len(some) + 1)
    origin = Origin(locations, np.array(numbers), np.array(owners, int), "item")
    name = locations[owners[0] if owners else 0]
    return documents.to_manifest(rows, origin, name, lists), np.array(owners, int), problems
