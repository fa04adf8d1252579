"""Sentence embeddings, with a tiny model that is made here. tests/embedding/check_model.py tries a real one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import cbandit
from cbandit.core.errors import InputError
from cbandit.tables.encoding import sentences

huggingface_hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("onnxruntime")

PETS, CARS = ["dog", "cat", "pig", "hen", "ox"], ["van", "bus", "jeep", "taxi", "suv"]
WORDS = ["?", "my", *PETS, *CARS]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def message(*fields):
    """Write a protocol buffer, as ONNX files are, from pairs of a field's number and its value."""
    return b"".join(
        varint(8 * number) + varint(value)
        if isinstance(value, int)
        else varint(8 * number + 2) + varint(len(value)) + value
        for number, value in fields
    )


def write_model(folder, seed=0):
    """Save a network that looks each token's vector up in a table, in which pets are alike and cars are alike."""
    table = 0.1 * np.random.default_rng(seed).normal(size=(len(WORDS), 6)).astype("<f4")
    table[:, 0] += [(word in PETS) - (word in CARS) for word in WORDS]
    tensor = message((1, len(WORDS)), (1, 6), (2, 1), (8, b"table"), (9, table.tobytes()))
    node = message((1, b"table"), (1, b"input_ids"), (2, b"tokens"), (4, b"Gather"))
    ids, tokens = (
        message((1, name), (2, message((1, message((1, kind))))))
        for name, kind in [(b"input_ids", 7), (b"tokens", 1)]
    )
    graph = message((1, node), (2, b"tiny"), (5, tensor), (11, ids), (12, tokens))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(message((1, 8), (7, graph), (8, message((2, 17)))))
    vocabulary = {"type": "WordLevel", "vocab": {word: k for k, word in enumerate(WORDS)}, "unk_token": "?"}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": vocabulary,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return table


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    """Stand in for a Hugging Face that cannot be reached. Returns the names that it was asked for."""
    asked = []

    def refuse(name, *_, **__):
        asked.append(name)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "list_repo_files", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    return asked


def trained(embedding):
    """A cold policy that has learned from all but the last pet and the last car, which share no letters with those."""
    texts = [f"my {word}" for word in PETS[:-1] + CARS[:-1]]
    policy = cbandit.Policy(
        "linucb",
        arms=["vet", "garage"],
        example=[{"t": t} for t in texts],
        text="t",
        embedding=embedding,
        seed=0,
    )
    rows = [
        {"t": t, "action": arm, "reward": (t[3:] in PETS) == (arm == "vet")}
        for t in texts
        for arm in policy.arms
    ]
    policy.update_many(rows * 10)
    return policy


def places_unseen_words(policy):
    return [policy.choose({"t": text}).action for text in ("my ox", "my suv")] == ["vet", "garage"]


def test_a_texts_vector_is_the_mean_of_its_tokens_or_the_first(tmp_path):
    table = write_model(tmp_path / "mean")
    mean = table[[1, 2]].mean(axis=0)
    np.testing.assert_allclose(
        sentences.named_model(str(tmp_path / "mean"))("my dog"), mean / np.linalg.norm(mean), 1e-5
    )
    write_model(tmp_path / "first")
    (tmp_path / "first/1_Pooling").mkdir()
    (tmp_path / "first/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    np.testing.assert_allclose(
        sentences.named_model(str(tmp_path / "first"))("my dog"), table[1] / np.linalg.norm(table[1]), 1e-5
    )


def test_a_saved_policy_finds_its_model_and_notices_a_change(tmp_path, cli):
    write_model(tmp_path / "model")
    trained(tmp_path / "model").save("p.cbandit")
    assert places_unseen_words(cbandit.Policy.load("p.cbandit"))

    write_model(tmp_path / "model", seed=1)
    with pytest.raises(InputError, match="is not the one that the policy was trained with"):
        cbandit.Policy.load("p.cbandit")
    shutil.rmtree("model")
    pd.DataFrame({"t": ["my ox", "my suv"]}).to_csv("new.csv", index=False)
    assert "is not on this machine" in cli("recommend", "p.cbandit", "new.csv").stderr
    assert cli("inspect", "p.cbandit").exit_code == 0

    write_model(tmp_path / "moved")
    cli("recommend", "p.cbandit", "new.csv", "--embedding", "moved", "--output", "out.csv")
    assert pd.read_csv("out.csv").action.tolist() == ["vet", "garage"]
    (tmp_path / "server").mkdir()
    write_model(tmp_path / "server/model")
    assert places_unseen_words(cbandit.Policy.load(shutil.copy("p.cbandit", "server")))


def test_loading_downloads_only_a_model_that_is_named(tmp_path, monkeypatch, no_network):
    write_model(tmp_path / "abc123")
    with monkeypatch.context() as cached:
        cached.setattr(
            huggingface_hub,
            "try_to_load_from_cache",
            lambda *_, **__: str(tmp_path / "abc123/tokenizer.json"),
        )
        trained("example/tiny").save(tmp_path / "p.cbandit")
        assert places_unseen_words(cbandit.Policy.load(tmp_path / "p.cbandit"))
    with pytest.raises(
        InputError, match=r"example/tiny is not on this machine. Give its name, to download it"
    ):
        cbandit.Policy.load(tmp_path / "p.cbandit")
    assert not no_network
    with pytest.raises(
        InputError, match=r"cannot be downloaded.*Check the network, or download it elsewhere"
    ):
        cbandit.Policy.load(tmp_path / "p.cbandit", embedding="example/tiny")
    assert no_network == ["example/tiny"]


def test_a_config_names_a_model_relative_to_itself(tmp_path, write, run):
    (tmp_path / "study").mkdir()
    write_model(tmp_path / "study/model")
    words = np.random.default_rng(0).choice(PETS + CARS, 60)
    pd.DataFrame({"t": [f"my {word}" for word in words], "pet": np.isin(words, PETS)}).to_csv(
        tmp_path / "study/t.csv", index=False
    )
    environment = {"kind": "table", "data": "t.csv", "target": "pet", "text": "t", "embedding": "model"}
    result = run(
        write("study/c.yaml", {"environment": environment, "policies": ["linucb"], "replications": 1})
    )
    assert "study/model" in result.policy("linucb").describe()


def test_a_model_that_cannot_be_used_is_explained(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="holds no model in ONNX format"):
        trained(tmp_path)
    write_model(tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"no network")
    with pytest.raises(InputError, match="holds no model that can be run"):
        trained(tmp_path)
    monkeypatch.setattr(sentences, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs the extra `text`"):
        trained(tmp_path)
