"""Free text: its words in any script, what a saved policy holds of it, and its way through tables, logs and items."""

import io
import logging
import zipfile

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.core import progress
from cbandit.core.errors import DataWarning, InputError
from cbandit.tables.encoding.column import Requests
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.words import WordSpace, bags_of, with_shared_terms, words_of

FILLER = [
    "please",
    "could",
    "you",
    "help",
    "me",
    "with",
    "this",
    "today",
    "quickly",
    "thanks",
    "again",
    "soon",
    "now",
]


def prompts(rng, n, topics=("poem", "python"), filler=FILLER, space=" "):
    """Texts of six idle words and one that tells the topic, and each one's topic as 'a' or 'b'."""
    topic = rng.integers(2, size=n)
    texts = [space.join(rng.permutation([*rng.choice(filler, 6), topics[k]])) for k in topic]
    return texts, np.array(["a", "b"])[topic]


def saved(policy, **options):
    policy.save(buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def content(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_words_keep_their_marks_and_ignore_case_and_form():
    assert list(words_of("हिन्दी भाषा")) == ["हिन्दी", "भाषा"]
    assert words_of("Cafe\u0301, ＣＡＦÉ! Straße") == {"café": 2, "strasse": 1}
    assert list(words_of("买手机x👍")) == ["买", "手", "机", "x", "👍", "买手", "手机"]


def test_points_keep_the_cosines_of_tf_idf():
    """With a component for every text nothing is lost, so the points' angles are those of the weighted terms."""
    texts, _ = prompts(np.random.default_rng(0), 12)
    texts = [f"{text} only{k}" for k, text in enumerate(texts)]
    bags = bags_of(texts)
    table = pd.DataFrame([dict(bag.tolist()) for bag in bags]).fillna(0)
    frequencies = (table > 0).sum()
    weights = (table * (1 + np.log(13 / (1 + frequencies))) ** 1.5).loc[:, frequencies > 1].to_numpy()
    space = WordSpace.fit(with_shared_terms(bags), 32)
    points = np.array([space(text) for text in texts])
    np.testing.assert_allclose(points @ points.T, weights @ weights.T, rtol=1e-3)
    np.testing.assert_allclose(space.of_bags(bags), points, atol=1e-4)


@pytest.mark.parametrize(
    ("topics", "filler", "space"),
    [
        (("poem", "python"), FILLER, " "),
        (("手机", "水果"), list("我你想要买这个很好今天的了"), ""),
        (("โทรศัพท์", "ผลไม้"), ["ฉัน", "อยาก", "ซื้อ", "วันนี้", "มาก", "ครับ", "ช่วย", "หน่อย"], ""),
        (
            ("दिन", "दान"),
            ["मुझे", "आज", "यह", "बहुत", "चाहिए", "कृपया", "अभी"],
            " ",
        ),  # these differ only in a mark
    ],
    ids=["English", "Chinese", "Thai", "Hindi"],
)
def test_a_block_of_unit_variance_tells_the_topic_in_any_script(topics, filler, space):
    texts, topic = prompts(np.random.default_rng(0), 400, topics, filler, space)
    frame = pd.DataFrame({"t": texts})
    assert Encoder.fit(frame).left_out == {"t": "free text"}
    encoder = Encoder.fit(frame[:300], Requests(named=["t"]))
    x = encoder.encode(frame)
    assert x[:300].var(axis=0).sum() == pytest.approx(1, abs=0.02)
    slopes = np.linalg.lstsq(x[:300], (topic[:300] == "b") - 0.5)[0]
    assert ((x[300:] @ slopes > 0) == (topic[300:] == "b")).mean() > 0.95
    np.testing.assert_array_equal(encoder.encode_row({"T": texts[0].upper()}), x[0])


def test_blank_and_unknown_texts_are_at_the_centre():
    texts, _ = prompts(np.random.default_rng(0), 50)
    encoder = Encoder.fit(pd.DataFrame({"t": [*texts, None]}), Requests(text=["t"]))
    assert not encoder.encode_row({"t": "ξένος"}).any()
    for blank in (None, np.nan, " ", "N/A"):
        assert np.flatnonzero(encoder.encode_row({"t": blank})).tolist() == [len(encoder.features) - 1]


@pytest.fixture
def log():
    rng = np.random.default_rng(1)
    texts, best = prompts(rng, 400)
    action = rng.choice(["a", "b"], 400)
    reward = (action == best) + 0.5 * rng.normal(size=400)
    return pd.DataFrame({"prompt": texts, "age": rng.normal(size=400), "arm": action, "y": reward})


def test_text_is_used_only_if_it_is_named_and_is_saved_without_its_words(log, cli, tmp_path):
    log.to_csv(tmp_path / "log.csv", index=False)
    command = "evaluate log.csv --action arm --reward y --propensity 0.5 --policy linucb --jobs 1"
    unnamed = cli(*f"{command} --out without".split())
    assert "Left out as free text: prompt." in unnamed.stderr
    assert "--text" in unnamed.stderr
    assert cli(*f"{command} --out with --text PROMPT --feature age".split()).exit_code == 0
    result = cbandit.load(next((tmp_path / "with").iterdir()))
    assert b"prompt[" not in b"".join(file.read_bytes() for file in result.folder.glob("*.*"))
    file = saved(result.policy("linucb"))
    assert not any(word.encode() in content(file) for word in ("poem", "quickly"))
    texts, best = prompts(np.random.default_rng(2), 50)
    chosen = cbandit.Policy.load(io.BytesIO(file)).choose_many(pd.DataFrame({"prompt": texts, "age": 0}))
    assert (chosen.action == best).mean() > 0.9


def test_a_frozen_policy_is_the_same_whatever_word_only_one_text_had():
    texts, _ = prompts(np.random.default_rng(3), 40)
    files = []
    for secret in ("zyxwv", "jjjkkkqqq"):
        example = pd.DataFrame({"t": [f"{texts[0]} {secret}", *texts[1:], f"{texts[0]}, {secret.upper()}!"]})
        files.append(
            content(
                saved(cbandit.Policy("linucb", arms=[0, 1], example=example, text="t", seed=0), frozen=True)
            )
        )
    assert files[0] == files[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"text": "promt"}, "environment.text: there is no column 'promt'. Did you mean 'prompt'"),
        ({"text": "y"}, "environment.text: 'y' is already the reward"),
        ({"embedding": "some/model"}, "no column is used as text"),
    ],
)
def test_settings_that_cannot_apply_are_refused(log, evaluate, keys, message):
    with pytest.raises(InputError, match=message):
        evaluate(log, propensity=0.5, **keys)


def test_a_text_that_gives_the_target_away_is_named_as_a_whole(tmp_path):
    rng = np.random.default_rng(4)
    note, label = prompts(rng, 200, ("renewed", "cancelled"))
    table = pd.DataFrame({"note": note, "idle": prompts(rng, 200)[0], "label": label})
    environment = {"kind": "table", "data": table, "target": "label", "text": ["note", "idle"]}
    config = {"environment": environment, "policies": ["linucb"], "replications": 1, "seed": 1}
    result = cbandit.run(config, out=tmp_path, jobs=1, report=False)
    assert result.summary.final_regret.item() < 50  # random play makes 100 mistakes
    assert "The column 'note' alone all but gives label away" in result.verdict


def test_a_cold_policy_says_which_columns_it_ignores_and_how_to_use_them():
    texts, _ = prompts(np.random.default_rng(5), 30)
    items = pd.DataFrame({"id": [f"i{k}" for k in range(30)], "title": texts})
    with pytest.warns(DataWarning, match=r"items: the policy will ignore 'title'.*text=\['title'\]"):
        cbandit.Policy("linucb", items=items)
    with pytest.warns(DataWarning, match=r"'title' serves only as the items' ids.*text=\['title'\]"):
        cbandit.Policy("linucb", items=items[["title"]])
    with pytest.warns(DataWarning, match=r"example: the policy will ignore 'title'.*text=\['title'\]"):
        cbandit.Policy(
            "linucb", arms=[0, 1], example=pd.DataFrame({"title": texts, "age": np.sqrt(range(30))})
        )
    with pytest.raises(InputError, match="text: there is no column 'tile'"):
        cbandit.Policy("linucb", items=items.assign(title=np.sqrt(range(30))), text="tile")


def test_new_items_are_scored_by_their_titles(evaluate):
    rng = np.random.default_rng(6)
    titles, topic = prompts(rng, 60)
    items = pd.DataFrame({"arm": [f"i{k}" for k in range(60)], "title": titles})
    shown = rng.integers(40, size=600)
    log = pd.DataFrame({"arm": items.arm[shown].to_numpy(), "y": rng.normal(topic[shown] == "b", 0.3)})
    policy = evaluate(log, ["linucb"], items=items[:40], propensity=1 / 40, text="title", folds=2).policy(
        "linucb"
    )
    scores = cbandit.Policy.load(io.BytesIO(saved(policy))).choose(items=items[40:]).scores
    assert ((np.array(list(scores.values())) > 0.5) == (topic[40:] == "b")).mean() > 0.9


def test_encoding_many_texts_shows_progress(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_STEP", 40)
    frame = pd.DataFrame({"t": prompts(np.random.default_rng(7), 100)[0]})
    with caplog.at_level(logging.INFO, "cbandit"):
        Encoder.fit(frame, Requests(text=["t"])).encode(frame)
    assert caplog.messages == [f"Encoding the texts of t: {done} of 100" for done in (40, 80, 100)]


def test_a_text_written_after_the_outcome_is_left_out_of_a_log(log, evaluate):
    rng = np.random.default_rng(8)
    note, bought = prompts(rng, len(log), ("declined", "purchased"))
    result = evaluate(
        log.assign(note=note, y=1 * (bought == "b")), ["linucb"], text=["note", "prompt"], folds=2
    )
    assert "'note', which gives the reward away" in result.verdict
    assert result.policy("linucb").columns == ["prompt", "age"]


def test_a_cold_policy_learns_words_that_its_example_lacked():
    rng = np.random.default_rng(9)
    example = [{"t": "help me with this"}, {"t": "help me with that"}]
    policy = cbandit.Policy("linucb", arms=["a", "b"], example=example, text="t", seed=0)
    for step, (text, best) in enumerate(zip(*prompts(rng, 300), strict=True)):
        action = policy.choose({"t": text}).action
        policy.update({"t": text}, action, float(action == best))
        if step == 100:
            policy = cbandit.Policy.load(io.BytesIO(saved(policy)), seed="saved")
    assert "still improving" in policy.describe()
    assert b"quickly" not in content(saved(policy))
    frozen = cbandit.Policy.load(io.BytesIO(saved(policy, frozen=True)))
    assert "still improving" not in frozen.describe()
    texts, best = prompts(rng, 100)
    assert (frozen.choose_many(pd.DataFrame({"t": texts})).action == best).mean() > 0.95


def test_a_cold_policy_learns_the_words_of_items_that_come_later():
    rng = np.random.default_rng(10)
    first = pd.DataFrame({"id": ["x", "y"], "title": ["good news", "more news"]})
    policy = cbandit.Policy("linucb", items=first, text="title", seed=0)
    clicks = []
    for day in range(150):
        titles, topic = prompts(rng, 4)
        ids = [f"{day}{k}{topic[k]}" for k in range(4)]
        action = policy.choose(
            items=[{"id": id, "title": title} for id, title in zip(ids, titles, strict=True)]
        ).action
        clicks.append(action.endswith("b"))
        policy.update(None, action, clicks[-1])
    assert np.mean(clicks[-60:]) > 0.8  # random choices get 0.5, and the best 0.94
