"""An OUT in words: for the end of a run, and for `asrbatch info`."""

import json
from typing import Any

from asrbatch import files
from asrbatch.errors import UsageError
from asrbatch.options import spell
from asrbatch.phrases import counted, duration, size, table
from asrbatch.presets import MODEL_PRESETS
from asrbatch.recipe import Recipe
from asrbatch.store import layout
from asrbatch.store.generation import Generation, current_generation
from asrbatch.store.lease import ACTIVE, latest_run

_COLUMNS_NAMED = 20


def describe_progress(progress: dict[str, Any]) -> str:
    if waiting := progress.get("waiting"):
        return f"{describe_progress(progress | {'waiting': None})}; {waiting}"
    if progress["stage"] != "computing":
        return progress["stage"]
    done, total, hours = progress["done"], progress["total"], progress["seconds"] / 3600
    return f"computing: {done:,} of {total:,} utterances, {hours:,.2f} hours"


def summary_rows(generation: Generation) -> list[tuple[str, str]]:
    facts, recipe = generation.summary, generation.recipe
    fates = ", ".join(f"{facts[fate]:,} {fate}" for fate in ("written", "skipped", "filtered"))
    speakers = f", {counted(facts['speakers'], 'speaker')}" if facts["speakers"] else ""
    rows = [
        ("utterances", f"{facts['listed']:,} listed: {fates}"),
        ("audio", f"{duration(facts['seconds'])}, {counted(facts['frames'], 'frame')}{speakers}"),
        ("features", recipe.describe()),
        *_audio_rows(generation),
    ]
    if recipe.speed != (1,):
        rows.append(("copies", f"at --speed={spell(recipe.speed)}; each counts as an utterance"))
    if facts["filtered"]:
        limits = {"min": recipe.min_duration, "max": recipe.max_duration}
        named = " ".join(f"--{end}-duration={spell(n)}" for end, n in limits.items() if n)
        rows.append(("filtered", f"by {named}"))
    if excluded := facts.get("excluded"):
        rows.append(("excluded", f"{excluded:,} more, by --exclude"))
    if rules := generation.manifest.get("text_rule"):
        rows.append(("text", f"changed by --text-rule={spell(rules)}"))
    if facts["skipped"]:
        causes = "; ".join(f"{n:,} {cause}" for cause, n in facts["skipped_by_cause"].items())
        rows.append(("skipped", f"{causes}. See {files.join(generation.out, layout.SKIPPED)}"))
    if lacking := facts["without_transcript"]:
        rows.append(("text", f"{counted(lacking, 'utterance')} with no transcript"))
    if spare := facts["transcripts_without_audio"]:
        rows.append(("text", f"{counted(spare, 'transcript')} with no audio"))
    rows += _overlap_rows(generation)
    notes = [*facts["notes"], *_constant_columns(generation)]
    if info := generation.tokenizer_info():
        rates = f"{info['tokens_per_word']:.2f} a word, {info['unknown_rate']:.2%} unknown"
        source = "--like" if recipe.like else generation.manifest.get("tokenizer", {}).get("folder")
        kind = info["options"]["algorithm"] + (f" from {source}" if source else "")
        has_text = facts["without_transcript"] < facts["written"]  # else they are another set's
        size = counted(info["size"], "token")
        rows.append(("tokenizer", f"{kind}, {size}" + f"; {rates}" * has_text))
        notes += info["notes"]
    return rows + [("note", note) for note in notes]


def _could_run_at(generation: Generation, rate: int) -> bool:
    """Not if a training set or a model decides the rate, or the front end's options forbid it."""
    stored = generation.recipe.to_json()
    for_model = MODEL_PRESETS.keys() & generation.manifest.get("preset", {})
    if generation.recipe.like or for_model or "sample_frequency" not in stored["front_end"]:
        return False
    try:
        Recipe.from_json(stored | {"front_end": stored["front_end"] | {"sample_frequency": rate}})
    except UsageError:
        return False
    return True


def _audio_rows(generation: Generation) -> list[tuple[str, str]]:
    rows, facts, rate = [], generation.summary, generation.recipe.front_end.sample_rate
    sources = {int(source): count for source, count in facts["source_rates"].items()}
    if others := [f"{n:,} from {source} Hz" for source, n in sources.items() if source != rate]:
        text = f"to {rate} Hz: {', '.join(others)}"
        if max(sources) < rate:
            text += f". No audio reaches {rate} Hz"
            if _could_run_at(generation, max(sources)):
                text += f", so try --sample-frequency={max(sources)} --overwrite"
        rows.append(("resampled", text))
    if count := facts["averaged"]:
        rows.append(("channels", f"averaged in {counted(count, 'utterance')}; --channel picks one"))
    if count := facts["converted"]:
        rows.append(("samples", f"converted to the int16 scale in {counted(count, 'utterance')}"))
    if count := facts.get("shorter_than_declared"):
        doubt = "much shorter than the manifest says; check that no file was cut"
        rows.append(("durations", f"{counted(count, 'utterance')} {doubt}"))
    if count := facts.get("cut_short"):
        shortfall = "from files that hold up to 0.2 s less than their header says"
        rows.append(("cut short", f"{counted(count, 'utterance')} {shortfall}"))
    return rows


def _overlap_rows(generation: Generation) -> list[tuple[str, str]]:
    if layout.OVERLAP not in generation.checksums:
        return []
    found = json.loads(generation.read(layout.OVERLAP))
    text = (
        f"{counted(len(found['audio']), 'utterance')} in the training set; "
        f"{counted(found['speakers'], 'shared speaker')}, "
        f"{counted(found['sentences'], 'shared sentence')}"
    )
    if found["unchecked"]:
        text += (
            f"; the audio of {counted(found['unchecked'], 'utterance')} of format 1 is unchecked"
        )
    return [("overlap", text)]


def _constant_columns(generation: Generation) -> list[str]:
    from asrbatch import cmvn

    columns = cmvn.constant_columns(cmvn.from_bytes(generation.read(layout.FEATURE_STATS)))
    if not columns:
        return []
    named = ", ".join(map(str, columns[:_COLUMNS_NAMED])) + " ..." * (len(columns) > _COLUMNS_NAMED)
    return [
        f"feature columns {named} are constant, so the transform does not scale them; "
        "is the audio digital silence, with --dither=0?"
    ]


def describe_out(out: str) -> str:
    """What an OUT holds, and what its latest run is doing or why it ended."""
    generation, run = current_generation(out), latest_run(out)
    if generation:
        from asrbatch.store.clean import freeable_bytes

        stored = counted(len(generation.parts), "part")
        if (spare := freeable_bytes(generation)) and not (run and run["state"] in ACTIVE):
            stored += f"; 'asrbatch clean' would free about {size(spare)}"
        rows = [*summary_rows(generation), ("store", stored)]
    else:
        from asrbatch.store.records import recorded_parts

        recipe, parts = layout.require_out(out), counted(len(recorded_parts(out)), "part")
        rows = [("features", recipe.describe()), ("store", f"{parts} done so far")]
    state = "finished" if generation else "unfinished"
    if run and run["state"] in ACTIVE:
        doing = describe_progress(run["progress"]) if run["progress"] else run["state"]
        state = f"{'finished, and an update is ' if generation else ''}running ({doing})"
    elif not generation or (run and run["state"] != "finished"):
        cause = f" ({run['cause']})" if run and run["cause"] else ""
        state += f"; its last run {run['state'] if run else 'stopped'}{cause}."
        if not (generation and run and run["state"] == "failed"):  # else the cause says what to do
            state += " Run the same command again to complete it"
    return table([("out", out), ("state", state), *rows])
