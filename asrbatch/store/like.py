"""A set made with --like holds copies of its training OUT's tokenizer and transform."""

import os
import shlex
import threading
import warnings
from contextlib import suppress
from typing import Any

from asrbatch import files
from asrbatch.errors import AsrbatchError, redact
from asrbatch.store import layout
from asrbatch.store.generation import Generation, current_generation

_PATIENCE_S = 2.0


def describe_link(out: str, training: Generation, arguments: list[str]) -> dict[str, Any]:
    """For the manifest. `arguments` are the corpus and options that make the set again."""
    local = not files.is_url(out) and not files.is_url(training.out)
    return {
        "out": files.without_secrets(training.out),
        "relative": os.path.relpath(training.out, out) if local else None,
        "identity": training.identity,
        "arguments": arguments,
    }


def check_like(generation: Generation) -> None:
    """Raise if the training OUT has another tokenizer by now, and warn of another transform."""
    link = generation.manifest.get("like")
    if not link or not (training := find_training(generation)):
        return
    ours, theirs = generation.checksums, training.checksums
    command = ["asrbatch", "run", *link["arguments"], generation.out, "--like", training.out]
    if generation.recipe.differences(training.recipe):
        command.append("--overwrite")
    advice = f"refresh it with: {shlex.join(command)}"
    if len({generation.tokens_checksum, training.tokens_checksum} - {None}) > 1:
        raise AsrbatchError(
            f"{training.out} has another tokenizer than when {generation.out} was made like it, "
            f"so their token ids differ. Give --check-like=false to use it "
            f"as it is, or {advice}"
        )
    if ours[layout.TRANSFORM] != theirs[layout.TRANSFORM]:
        change = f"{training.out} has another transform than when {generation.out} was made like it"
        warnings.warn(redact(f"{change}; {advice}"), stacklevel=3)


def find_training(generation: Generation) -> Generation | None:
    """Beside the set, if both were moved, or where it was. A dead mount must not hang `open`."""
    out, link = generation.out, generation.manifest["like"]
    places = [link["out"]]
    if link["relative"] and not files.is_url(out):
        places.insert(0, files.resolve(files.join(out, link["relative"])))
    found: list[Generation] = []
    given_up = threading.Event()

    def look() -> None:
        for place in places:
            with suppress(AsrbatchError, OSError), files.retrying_until(given_up):
                training = current_generation(place)
                if training and training.identity == link["identity"]:
                    return found.append(training)

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    thread.join(_PATIENCE_S)
    given_up.set()
    return found[0] if found else None
