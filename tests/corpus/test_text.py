import sys
import threading
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrbatch.corpus.arrays import matches
from asrbatch.corpus.options import CorpusOptions
from asrbatch.corpus.text import STABLE, apply_rules
from asrbatch.errors import UsageError
from tests.corpus.helpers import nfd, tidy

TRICKY = st.text(
    st.one_of(
        st.sampled_from(" \t\x1c\x85\xa0\u3000aZßΣİ가\u1100\u1161\u11a8\u0301"),
        st.characters(codec="utf-8"),
    )
)


def clean(texts, rule=()):
    column = pa.array(texts, pa.large_string())
    return apply_rules(column, CorpusOptions(text_rule=rule).text_rule).to_pylist()


def test_characters_that_skip_normalising_need_none():
    everything = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    characters = pa.array(everything)
    stable = set(characters.filter(matches(characters, f"[{STABLE}]")).to_pylist())
    pairs = (unicodedata.decomposition(character).split() for character in everything)
    followers = {chr(int(pair[1], 16)) for pair in pairs if len(pair) == 2 and "<" not in pair[0]}
    assert len(stable) > 30_000
    assert not stable & followers
    for character in stable:
        assert tidy(character) == character and not unicodedata.combining(character)
        assert not 0x1100 <= ord(character) < 0x1200


@given(st.lists(st.none() | TRICKY, max_size=8))
def test_tidying_and_case_agree_with_python(small_blocks, texts):
    for rule, change in (((), str), ("lower", str.lower), ("upper", str.upper)):
        assert clean(texts, rule) == [text and tidy(change(tidy(text))) for text in texts]


def test_text_is_composed_but_not_folded():
    assert clean([nfd("한글 é"), "ㅋㅋ ① ﬁ"]) == ["한글 é", "ㅋㅋ ① ﬁ"]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("Hello, world!", "Hello world"),
        ("'Don't,' she said—twice… l’été", "Don't she said twice l'été"),
        ("a well-known 3.5, or 1,000.", "a well known 3.5 or 1,000"),
        ("“안녕”이라고 했다。 50%", "안녕이라고 했다 50%"),
        ("?!", ""),
    ],
)
def test_no_punctuation(raw, expected):
    assert clean([raw], "no-punctuation") == [expected]


@pytest.mark.parametrize(
    ("raw", "spelling", "pronunciation"),
    [
        (
            "b/ 아/ 모+ 몬 소리야 (70%)/(칠 십 퍼센트) 확률이라니 n/",
            "아 모 몬 소리야 70% 확률이라니",
            "아 모 몬 소리야 칠 십 퍼센트 확률이라니",
        ),
        ("o/ n/ (2개)(두 개)를 샀어*. l/", "2개를 샀어.", "두 개를 샀어."),
        ("(1/2)/(이분의 일)+ (TV) / (티비)", "1/2 TV", "이분의 일 티비"),
        ("b/그래서 u/ 했어.b/", "그래서 했어.", "그래서 했어."),
        ("u/", "", ""),
    ],
)
def test_ksponspeech_markup(raw, spelling, pronunciation):
    assert clean([raw], "spelling") == [spelling]
    assert clean([raw], "pronunciation") == [pronunciation]
    assert clean([raw], "verbatim") == [raw]


def test_a_function_runs_in_the_callers_thread_between_other_rules(small_blocks):
    def rule(text):
        assert threading.current_thread() is threading.main_thread()
        return f" {text}  X"

    assert clean(["A", None] * 9, ["lower", rule]) == ["a X", None] * 9
    with pytest.raises(UsageError, match="must return a string"):
        clean(["a"], lambda text: None)


@pytest.mark.parametrize(
    "options",
    [
        {"text_rule": "lowr"},
        {"text_rule": "lower,upper"},
        {"text_rule": "spelling,pronunciation"},
        {"encoding": "klingon"},
        {"encoding": "base64"},
        {"channel": -2},
    ],
)
def test_wrong_options(options):
    with pytest.raises(UsageError):
        CorpusOptions(**options)
