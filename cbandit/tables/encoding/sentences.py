"""Runs a sentence-embedding model with onnxruntime, from a folder or from Hugging Face. It needs the extra `text`.

A model is a tokenizer.json and an ONNX network. Neither can run code, and no other file of a model is executed.
"""

import hashlib
import json
from collections import OrderedDict
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Singles
from cbandit.core.errors import InputError
from cbandit.core.named_files import sha256
from cbandit.tables.encoding.words import MOST_LETTERS

_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"  # sentence-transformers says here how token vectors make a text's
# In order of preference. A quantised network is a quarter of the size, and about twice as quick.
_NETWORKS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MOST_TOKENS = 128
_MOST_CACHED = 20_000  # texts, each of a few kilobytes
_NEEDS = f"It needs {_TOKENIZER} and onnx/model.onnx, as Xenova/all-MiniLM-L6-v2 has."


class ModelFiles(NamedTuple):
    """Where a model's files are on this machine."""

    folder: Path
    network: str  # within the folder
    revision: str | None = None  # the commit on Hugging Face


class SentenceModel:
    """Turns a text into a vector of length 1. It keeps the vectors of the latest texts, in memory only."""

    def __init__(self, files: ModelFiles) -> None:
        import onnxruntime
        import tokenizers

        self.files = files
        folder = files.folder
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # runs and servers use their cores for other processes
        options.log_severity_level = 4
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(folder / _TOKENIZER).compile()
            self._session = onnxruntime.InferenceSession(
                folder / files.network, options, ["CPUExecutionProvider"]
            )
            pooling = json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).is_file() else {}
            self._uses_first_token = bool(pooling.get("pooling_mode_cls_token"))
            self._truncation = tokenizers.Truncation(_MOST_TOKENS)
            self._inputs = [given.name for given in self._session.get_inputs()]
            outputs = [output.name for output in self._session.get_outputs()]
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
            self.width = len(self._run("a"))
        except Exception as error:  # onnxruntime's errors share no other base class
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"embedding: {folder} holds no model that can be run ({reason}). {_NEEDS}"
            ) from None
        parts = (sha256(folder / _TOKENIZER), sha256(folder / files.network), str(self._uses_first_token))
        self.sha256 = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        self._latest: OrderedDict[str, Singles] = OrderedDict()

    def __call__(self, text: str) -> Singles:
        text = text[:MOST_LETTERS]
        vector = self._latest.get(text)
        if vector is None:
            vector = self._latest[text] = self._run(text)
            if len(self._latest) > _MOST_CACHED:
                self._latest.popitem(last=False)
        return vector

    def _run(self, text: str) -> Singles:
        """Embed one text. Texts are not batched, since a quantised network's output would depend on the batch."""
        text = text.encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([given[name]], np.int64) for name in self._inputs}
        vector = self._session.run([self._output], feed)[0][0]
        if vector.ndim == 2:  # a vector for each token
            vector = vector[0] if self._uses_first_token else vector.mean(axis=0)
        return np.asarray(vector / (np.linalg.norm(vector) or 1.0), np.float32)


def named_model(name: str, revision: str | None = None) -> SentenceModel:
    """Return the model that the user named: a folder, or else a name on Hugging Face, which is downloaded once."""
    _require_extra()
    if Path(name).is_dir():
        return _loaded(_files_in(Path(name).resolve()))
    return _loaded(_cached_files(name, revision) or _downloaded_files(name, revision))


def recorded_model(name: str, revision: str | None, digest: str) -> SentenceModel:
    """Return the model that an encoding was fitted with, and refuse one that has changed. Nothing is downloaded."""
    _require_extra()
    files = None
    if revision is not None:
        files = _cached_files(name, revision) or _cached_files(name, None)
    elif Path(name).is_dir():
        files = _files_in(Path(name))
    remedy = "--embedding, or embedding= in Python"
    if files is None:
        source = "its name, to download it, or its folder" if revision else "the folder where it now is"
        raise InputError(
            f"The policy's embedding model {name} is not on this machine. Give {source}, as {remedy}."
        )
    model = _loaded(files)
    if model.sha256 != digest:
        raise InputError(
            f"The embedding model {name} is not the one that the policy was trained with. Give the folder of that one "
            f"as {remedy}, or train the policy again."
        )
    return model


def _require_extra() -> None:
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise InputError(
            'embedding: it needs the extra `text`. Install that with pip install ".[text]" in cbandit\'s folder, or '
            "leave the embedding out, since text is also used without one."
        )


def _loaded(files: ModelFiles) -> SentenceModel:
    """Load a model, or return the one that is already loaded if its files have not been written since."""
    stats = [(files.folder / name).stat() for name in (_TOKENIZER, files.network)]
    return _load(files, tuple((stat.st_size, stat.st_mtime_ns) for stat in stats))


@cache
def _load(files: ModelFiles, stamps: object) -> SentenceModel:
    return SentenceModel(files)


def _files_in(folder: Path) -> ModelFiles:
    network = next((name for name in _NETWORKS if (folder / name).is_file()), None)
    if network is None or not (folder / _TOKENIZER).is_file():
        raise InputError(f"embedding: {folder} holds no model in ONNX format. {_NEEDS}")
    return ModelFiles(folder, network)


def _cached_files(name: str, revision: str | None) -> ModelFiles | None:
    """Return a model's files if they are in Hugging Face's cache on this machine."""
    from huggingface_hub import try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(name, _TOKENIZER, revision=revision)
        if isinstance(tokenizer, str):
            folder = Path(tokenizer).parent
            return _files_in(folder)._replace(revision=folder.name)
    except ValueError:  # the name is no repository's, or the network was never downloaded
        pass
    return None


def _downloaded_files(name: str, revision: str | None) -> ModelFiles:
    """Download a model's tokenizer and one of its networks."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        listed = hub.list_repo_files(name, revision=revision)
        network = next((file for file in _NETWORKS if file in listed), None)
        if network and _TOKENIZER in listed:
            # The tokenizer comes last, so that its presence in the cache shows that the download finished.
            wanted = [file for file in (network, f"{network}_data", _POOLING, _TOKENIZER) if file in listed]
            folder = Path([hub.hf_hub_download(name, file, revision=revision) for file in wanted][-1]).parent
            return ModelFiles(folder, network, folder.name)
    except errors.HFValidationError, errors.RepositoryNotFoundError:
        raise InputError(
            f"embedding: {name!r} is neither a folder nor a public model on Hugging Face. Check its spelling."
        ) from None
    except Exception as error:  # the client lets the errors of its HTTP library through
        raise InputError(
            f"embedding: {name} cannot be downloaded from Hugging Face ({type(error).__name__}). Check the network, "
            "or download it elsewhere and give its folder."
        ) from None
    raise InputError(f"embedding: {name} has no model in ONNX format. {_NEEDS} Name such an export of it.")
