"""Checks a real sentence-embedding model, which is downloaded from Hugging Face. `make embedding-test` runs this."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.tables.encoding.sentences import named_model

MODEL = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2 in ONNX format


def test_paraphrases_are_closer_than_other_sentences():
    model = named_model(MODEL)
    guitar, paraphrase, other = map(
        model, ["A man is playing a guitar.", "Someone strums an instrument.", "Taxes rose."]
    )
    assert model.width == 384
    assert np.linalg.norm(guitar) == pytest.approx(1)
    assert guitar @ paraphrase > guitar @ other + 0.3


def test_a_saved_policy_places_words_that_it_never_saw_and_needs_no_network(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    words = {
        "vet": ["dog", "cat", "horse", "rabbit", "hamster", "cow", "sheep", "goat"],
        "garage": ["car", "truck", "van", "bus", "jeep", "taxi", "tractor", "lorry"],
    }
    best = rng.choice(list(words), 400)
    forms = [
        "my {} needs help",
        "what is wrong with the {}",
        "our old {} makes a noise",
        "please look at this {}",
    ]
    texts = [rng.choice(forms).format(rng.choice(words[arm])) for arm in best]
    arm = rng.choice(list(words), 400)
    log = pd.DataFrame({"question": texts, "arm": arm, "y": rng.normal(arm == best, 0.3)})
    keys = {"propensity": 0.5, "text": "question", "embedding": MODEL, "policies": ["linucb"]}
    result = cbandit.evaluate(log, action="arm", reward="y", out=tmp_path, jobs=1, report=False, **keys)
    result.policy("linucb").save(tmp_path / "p.cbandit", frozen=True)
    pd.DataFrame(
        {"question": [f"my {word} needs help" for word in ("puppy", "sedan", "kitten", "suv")]}
    ).to_csv(tmp_path / "new.csv")

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-m", "cbandit", "recommend", "p.cbandit", "new.csv", "--output", "out.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "out.csv").action.tolist() == ["vet", "garage", "vet", "garage"]

    (tmp_path / "out.csv").unlink()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 2
    assert "is not on this machine" in refused.stderr
