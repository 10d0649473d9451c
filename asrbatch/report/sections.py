"""What the report says, one function for each part of the page."""

import shlex
import unicodedata
from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from asrbatch import cmvn
from asrbatch.errors import redact
from asrbatch.phrases import counted
from asrbatch.report import charts
from asrbatch.report.alphabet import count_characters
from asrbatch.report.markup import Markup, join, length, quoted, table, tag
from asrbatch.report.suspects import Sign, audio_paths, describe_unchecked
from asrbatch.store import layout
from asrbatch.store.generation import Generation
from asrbatch.store.summary import summary_rows

# These bound the page, whatever the corpus.
_MOST_CHARACTERS, _AROUND_CHARACTER = 500, 20
_MOST_SUSPECTS, _UNFOLDED_SUSPECTS = 25, 5
_MOST_SPEAKERS, _MOST_CAUSES, _MOST_EXAMPLES, _MOST_TOKENS, _MOST_FACTS = 10, 20, 5, 30, 40


def _section(id: str, title: str, *children: Any) -> Markup:
    return tag("section", tag("h2", title), *children, id=id)


def _note(*children: Any) -> Markup:
    return tag("p", *children, class_="note")


def _count_suspects(signs: list[Sign]) -> int:
    return len(np.unique(np.concatenate([sign.rows for sign in signs])))


def totals(generation: Generation, signs: list[Sign]) -> Markup:
    facts, suspects = generation.summary, _count_suspects(signs)
    hours = facts["seconds"] / 3600
    tiles = [
        (f"{hours:,.{1 if hours >= 10 else 2}f}", "hours", "durations", False),
        (f"{facts['written']:,}", "utterances", "durations", False),
        (f"{facts['speakers']:,}" if facts["speakers"] else "–", "speakers", "speakers", False),
        (f"{facts['skipped']:,}", "skipped", "skipped", facts["skipped"]),
        (f"{suspects:,}", "worth a look", "suspects", suspects),
    ]
    links = (
        tag("a", tag("b", value), name, href=f"#{target}", class_="alert" if alert else "")
        for value, name, target, alert in tiles
    )
    return tag("nav", *links)


def suspects(generation: Generation, index: pa.Table, signs: list[Sign]) -> Markup:
    parts = [_sign(index, sign) for sign in signs]
    if not generation.recipe.front_end.has_audio:
        parts.append(_note("Imported features have no samples to check for silence or clipping."))
    if generation.recipe.front_end.removes_mean:
        parts.append(
            _note("Each utterance's mean was subtracted, so none can be far from the mean.")
        )
    if unchecked := describe_unchecked(index):
        parts.append(_note(unchecked))
    if worst := [sign.rows[0] for sign in signs if len(sign.rows)]:
        id = index["id"][worst[0]].as_py()
        words = ["asrbatch", "plot", redact(generation.out), *["--"] * id.startswith("-"), id]
        command = quoted(shlex.join([*words, "look.png"]), 2000)
        parts.append(_note("These are signs, not proof. To see one: ", tag("code", command)))
    return _section("suspects", "Utterances most likely to be wrong", *parts)


def _sign(index: pa.Table, sign: Sign) -> Markup:
    count = len(sign.rows)
    badge = tag("span", f"{count:,}" if count else "none", class_="alert" if count else "fine")
    parts = [tag("h3", sign.name.capitalize(), badge), _note("Listed when ", sign.rule)]
    rows = []
    for place, number in enumerate(sign.rows[:_MOST_SUSPECTS].tolist()):
        (row,) = index.slice(number, 1).to_pylist()
        audio = quoted(audio_paths(index.slice(number, 1))[0].as_py())
        twin = [quoted(sign.twins[place].as_py())] if sign.twins else []
        value = f"{sign.values[number]:,.{0 if sign.values.dtype.kind == 'i' else 2}f}"
        id, speaker, text = (quoted(row[name]) for name in ("id", "speaker", "text"))
        rows.append((id, speaker, f"{row['seconds']:,.2f}", value, text, audio, *twin))
    head = (
        "id",
        "speaker",
        "seconds",
        sign.measure,
        "transcript",
        "audio",
        *["same as"] * bool(sign.twins),
    )
    parts += _folded(head, rows)
    if count > _MOST_SUSPECTS:
        everything = tag("code", "asrbatch report OUT --suspects FILE")
        parts.append(_note(f"The worst {_MOST_SUSPECTS} of {count:,}. ", everything, " lists all."))
    return tag("div", *parts, id=sign.name.replace(" ", "-"), class_="sign")


def _folded(head: tuple[str, ...], rows: list[Any]) -> list[Markup]:
    """The first rows, and the others behind a click."""
    parts = []
    if rows:
        parts.append(tag("div", table(head, rows[:_UNFOLDED_SUSPECTS]), class_="listing"))
    if rest := rows[_UNFOLDED_SUSPECTS:]:
        listing = tag("div", table(head, rest), class_="listing")
        parts.append(tag("details", tag("summary", f"The next {len(rest)}"), listing))
    return parts


def alphabet(index: pa.Table) -> Markup:
    if not (characters := count_characters(index["text"])):
        return Markup()
    rows = []
    for text, uses, row in characters[:_MOST_CHARACTERS]:
        transcript = index["text"][row].as_py()
        start = max(0, transcript.index(text) - _AROUND_CHARACTER)
        example = transcript[start : start + 2 * _AROUND_CHARACTER]
        name = f"U+{ord(text):04X} {unicodedata.name(text, '')}"
        rows.append(
            (quoted(text), name, f"{uses:,}", quoted(index["id"][row].as_py()), quoted(example))
        )
    head = ("character", "name", "uses", "first in", "example")
    parts = [_note(f"{len(characters):,} characters, the rarest first.")]
    parts += _folded(head, rows)
    return _section("alphabet", "Alphabet", *parts)


def durations(index: pa.Table) -> Markup:
    seconds = index["seconds"].to_numpy()
    shortest, median, longest = map(length, np.percentile(seconds, [0, 50, 100]))
    words = (
        f"{length(seconds.sum())} in all. Shortest {shortest}, median {median}, longest {longest}."
    )
    return _section("durations", "Durations", _note(words), charts.histogram(seconds))


def speakers(index: pa.Table) -> Markup:
    named = index.select(["speaker", "seconds"]).drop_null()
    if not len(named):
        return _section("speakers", "Speakers", _note("The corpus names no speakers."))
    each = named.group_by("speaker").aggregate([("seconds", "sum"), ("seconds", "count")])
    order = [("seconds_sum", "descending"), ("speaker", "ascending")]
    top = each.take(pc.select_k_unstable(each, _MOST_SPEAKERS, order)).to_pylist()
    least, median = map(length, np.percentile(each["seconds_sum"].to_numpy(), [0, 50]))
    words = f"{counted(len(each), 'speaker')}. Median {median} each, least {least}."
    if unnamed := len(index) - len(named):
        words += f" No speaker is named for {counted(unnamed, 'utterance')}."
    if len(each) > len(top):
        words += f" The top {len(top)}:"
    bars = charts.ranking(
        (quoted(speaker, 60), seconds, f"{length(seconds)}, {count:,} utt.")
        for speaker, seconds, count in (
            (row["speaker"], row["seconds_sum"], row["seconds_count"]) for row in top
        )
    )
    return _section("speakers", "Speakers", _note(words), bars)


def skipped(generation: Generation) -> Markup:
    facts = generation.summary
    words = (
        f"Of {facts['listed']:,} listed, {facts['written']:,} written, {facts['skipped']:,} "
        f"skipped and {facts['filtered']:,} filtered out by duration."
    )
    if not facts["skipped"]:
        return _section("skipped", "Skips by cause", _note(words))
    examples: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for id, cause in generation.skipped_causes().items():
        if len(some := examples[cause.partition(":")[0]]) < _MOST_EXAMPLES:
            some.append((id, cause))
    causes = list(islice(facts["skipped_by_cause"].items(), _MOST_CAUSES))
    bars = charts.ranking((quoted(redact(cause), 60), n, f"{n:,}") for cause, n in causes)
    rows = [(quoted(id), quoted(redact(why))) for cause, _ in causes for id, why in examples[cause]]
    more = tag("details", tag("summary", "Examples"), table(("id", "cause"), rows))
    words += f" {layout.SKIPPED} has every skip."
    return _section("skipped", "Skips by cause", _note(words), bars, more)


def statistics(generation: Generation) -> Markup:
    recipe = generation.recipe
    own = _moments(generation, layout.FEATURE_STATS)
    marks = _moments(generation, layout.TRAINING_FEATURE_STATS) if recipe.like else (None, None)
    words = f"Of each feature column, over {counted(generation.summary['frames'], 'frame')}."
    if len(recipe.offsets) > 1:
        words += f" Splicing repeats the columns {len(recipe.offsets)} times."
    if recipe.like:
        words += " The orange marks are the training set's"
        words += ", which the transform uses." if recipe.cmvn == "global" else "."
    if recipe.cmvn != "global":
        words += (
            f" These are the stored values. The transform comes after each {recipe.cmvn}'s"
            " normalisation, and has other statistics."
        )
    figures = (
        tag("div", tag("h3", name), charts.columns(f"{name} of each column", values, training))
        for name, values, training in zip(("Mean", "Deviation"), own, marks, strict=True)
    )
    return _section("cmvn", "CMVN", _note(words), tag("div", *figures, class_="pair"))


def _moments(generation: Generation, name: str) -> tuple[np.ndarray, np.ndarray]:
    mean, variance = cmvn.mean_and_variance(cmvn.from_bytes(generation.read(name)))
    return mean, np.sqrt(variance.clip(0))


def tokens(generation: Generation) -> Markup:
    if not (info := generation.tokenizer_info()):
        return _section("tokens", "Commonest tokens", _note("This OUT has no tokenizer."))
    words = (
        f"{info['options']['algorithm']}, {counted(info['size'], 'token')}: "
        f"{info['tokens_per_word']:.2f} a word, {info['unknown_rate']:.2%} unknown."
    )
    rows = [(quoted(token, 40), n, f"{n:,}") for token, n in info["commonest"][:_MOST_TOKENS]]
    third, most = -(-len(rows) // 3), max((n for _, n, _ in rows), default=1)
    lists = (charts.ranking(rows[n * third : (n + 1) * third], most) for n in range(3))
    # One width for all counts, so that the three lists' bars have one scale.
    columns = tag("div", *lists, class_="three", style=f"--count:{len(f'{most:,}')}ch")
    return _section("tokens", "Commonest tokens", _note(words), columns)


def run(generation: Generation) -> Markup:
    facts = [fact for fact in summary_rows(generation) if fact[0] != "skipped"][:_MOST_FACTS]
    items = (join([tag("dt", name), tag("dd", quoted(redact(text), 1000))]) for name, text in facts)
    return _section("run", "The run", tag("dl", *items))
