"""Opens whatever names a tokenizer: our folder, an OUT, another program's files, a Hub model."""

import re
import zlib
from typing import Any
from urllib.parse import unquote

from asrbatch import files
from asrbatch.calls import public_call
from asrbatch.errors import StorageError, UsageError
from asrbatch.files.storage_options import options_for
from asrbatch.pipeline.tokens.folder import read_folder
from asrbatch.tokenizer import whisper
from asrbatch.tokenizer.codec import CONFIG, FILE_NAMES, HUGGING_FACE_NAMES, Files, Tokenizer
from asrbatch.tokenizer.external import adopt
from asrbatch.tokenizer.libraries import HuggingFace, SentencePiece

_WITH_SETTINGS = re.compile(r"(.+)#(\w+=[^/]*)")
_HUB_MODEL = re.compile(r"hf://(?!datasets/)([^/@]+(?:/[^/@]+)?)(?:@([^/]+))?(?:/(.+))?")
_FIRST_PIECE = b"\n"  # the tag that a SentencePiece model starts with
_MOST_BYTES = 200_000_000
_KINDS = (
    "a folder of asrbatch's or Hugging Face's, a tokenizer.json, a SentencePiece .model, "
    "or hf://OWNER/MODEL"
)


@public_call
def open_tokenizer(path: files.PathLike, *, storage_options: Any = None) -> Tokenizer:
    """Load a tokenizer's folder, an OUT's tokenizer, a tokenizer.json, a SentencePiece .model,
    or hf://OWNER/MODEL. For Whisper, `path` may end in #language=ko,task=transcribe.
    """
    source, settings = _split_settings(files.resolve(path))
    location = _download(source) if _HUB_MODEL.fullmatch(source) else source
    parent, _, name = location.rpartition("/")
    for folder in [parent] if name in FILE_NAMES else [location, files.join(location, "tokenizer")]:
        if found := None if files.is_file(folder) else read_folder(folder):
            if not settings:
                return found
            return adopt(
                {name: found.files[name] for name in found.info["checksums"]}, settings, source
            )
    return adopt(_read_external(location, source), settings, source)


def take_tokenizer(source: str, algorithms: tuple[str, ...]) -> Tokenizer:
    """What --tokenizer names, if it is none of the `algorithms`."""
    location, _ = _split_settings(files.resolve(source))
    if not _HUB_MODEL.fullmatch(location) and not files.exists(location):
        raise UsageError(
            f"--tokenizer takes one of {', '.join(algorithms)}, none, {_KINDS}; "
            f"there is no {source}. For a dev or test set, give the training OUT to --like"
        )
    tokenizer = open_tokenizer(source)
    for name, checksum in tokenizer.info["checksums"].items():
        if zlib.crc32(tokenizer.files[name]) != checksum:
            raise UsageError(
                f"{name} in {source} has changed since it was trained, so the tokenizer's files "
                "disagree; restore it (a run restores its OUT's copy), or train another"
            )
    return tokenizer


def names_tokenizer(location: str) -> bool:
    """Whether `open_tokenizer` is meant, where an OUT or an nnet1 file could be too."""
    location, _ = _split_settings(location)
    if _HUB_MODEL.fullmatch(location):
        return True
    if files.is_file(location):
        name = location.rpartition("/")[2]
        if name.lower().endswith(".model"):  # an nnet1 file may be named so too
            return files.read(location, 0, 1) == _FIRST_PIECE
        return name in FILE_NAMES or name.lower().endswith("tokenizer.json")
    models = (HuggingFace.file, SentencePiece.file, CONFIG)
    return any(files.exists(files.join(location, name)) for name in models)


def _split_settings(given: str) -> tuple[str, dict[str, str]]:
    found = _WITH_SETTINGS.fullmatch(given)
    if not found or (not files.is_url(given) and files.exists(given)):
        return given, {}
    pairs = (entry.partition("=") for entry in re.split("[,&]", found[2].lower()))
    settings = {name.strip(): value.strip() for name, _, value in pairs}
    if not (settings.keys() <= set(whisper.SETTINGS) and all(settings.values())):
        raise UsageError(f"#{found[2]} is not understood; write it as #language=ko,task=transcribe")
    return found[1].rstrip("/"), settings


def _download(url: str) -> str:
    """Into the Hub's own cache, which answers when the network does not. No weights come."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class NoBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})

    found = _HUB_MODEL.fullmatch(url)
    assert found
    repo, revision, inner = found.groups("")
    folder = inner.rpartition("/")[0] if inner.endswith((".json", ".model")) else inner
    wanted = [f"{folder}/{name}".lstrip("/") for name in (*HUGGING_FACE_NAMES, "*.model")]
    options = options_for(url)
    try:
        snapshot = snapshot_download(
            repo,
            revision=unquote(revision) or None,
            allow_patterns=[*wanted, inner] if inner else wanted,
            tqdm_class=NoBar,
            token=options.get("token"),
            endpoint=options.get("endpoint"),
        )
    except Exception as error:  # its HTTP client's errors have no common base
        cause = str(error).strip().partition("\n")[0]
        raise StorageError(
            f"{url} could not be fetched ({cause}); check its name and the network, and set "
            "HF_TOKEN if the model is private or gated"
        ) from error
    return files.resolve(files.join(str(snapshot), inner))


def _read_external(location: str, source: str) -> Files:
    if files.is_file(location):
        folder, _, name = location.rpartition("/")
        if name not in HUGGING_FACE_NAMES:
            content = _read(location)
            is_json = files.without_query(location).lower().endswith(".json")
            return {(HuggingFace if is_json else SentencePiece).file: content}
        location = folder
    places = {name: files.join(location, name) for name in HUGGING_FACE_NAMES}
    if contents := {name: _read(place) for name, place in places.items() if files.exists(place)}:
        return contents
    models = sorted(name for name in files.names(location) if name.lower().endswith(".model"))
    if len(models) > 1:
        raise UsageError(f"{source} holds {' and '.join(models)}; name the one that you mean")
    if not models:
        raise UsageError(
            f"{source} holds no tokenizer; give {_KINDS}, or make one with asrbatch tokenizer train"
        )
    return {SentencePiece.file: _read(files.join(location, models[0]))}


def _read(location: str) -> bytes:
    content = files.read(location, 0, _MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise UsageError(f"{location} is over 200 MB, so it is no tokenizer; give {_KINDS}")
    return content
