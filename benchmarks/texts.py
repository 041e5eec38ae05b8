"""Real text embeddings: sentences from the installed packages' docstrings, through MiniLM."""

import ast
import os
import re
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "streameval-benchmarks"
_PACKAGES = "sklearn scipy pandas numpy matplotlib dask distributed numba pyarrow river rich"
_SENTENCE = re.compile(r"\b[A-Z][a-z]*(?: [A-Za-z][\w'-]*,?){4,17}\.")


def sentences(count):
    """A seeded choice among the distinct sentences of 5 to 18 words."""
    folders = [Path(find_spec(name).origin).parent for name in _PACKAGES.split()]
    found = set()
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        if "tests" in path.parts:
            continue
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                found.update(_SENTENCE.findall(" ".join(node.value.split())))
    return np.random.default_rng(0).choice(sorted(found), count, replace=False).tolist()


def embed(texts, threads):
    """Mean-pooled and scaled to unit length, as sentence-transformers does."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    tokens = [tokenizer.encode(text, padding=None).ids for text in texts]
    lengths = np.array(list(map(len, tokens)))
    points = np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # Texts of one length need no padding.
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) // 64)):
            ids = np.array([tokens[row] for row in batch])
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            points[batch] = model.run(None, inputs)[0].mean(axis=1)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def cached(name, make):
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".unfinished.npy")
        np.save(unfinished, make())
        unfinished.replace(path)
    return np.load(path)


def embeddings(threads=0):
    """40,000 rows of 384 features. No number of threads means all."""
    return cached("minilm", lambda: embed(sentences(40_000), threads))


def kmeans_labels(clusters):
    import faiss

    def make():
        points = embeddings()
        kmeans = faiss.Kmeans(points.shape[1], clusters, niter=15, min_points_per_centroid=1)
        kmeans.train(points)
        return kmeans.assign(points)[1]

    return cached(f"minilm-kmeans-{clusters}", make)
