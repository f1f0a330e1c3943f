import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace

from ids_daemon.errors import UserError
from ids_daemon.files import zstd
from ids_daemon.model import file
from ids_daemon.model.file import Model, load_model, save_model
from ids_daemon.model.scorer import Scorer
from ids_daemon.model.trees import LEAF, Trees


def write(path, content):
    path.write_bytes(zstd.compress(content))
    return path


def test_a_saved_model_keeps_its_identity_and_verdicts(model, dataset, tmp_path):
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert loaded.identity == model.identity
    assert loaded.identity.startswith("small@")
    assert loaded.with_manifest(seed=9).identity != model.identity
    before, after = (Scorer(one, dataset.features).score(dataset.rows) for one in (model, loaded))
    assert all((old == new).all() for old, new in zip(before, after, strict=True))


def test_loading_needs_no_scikit_learn(model, tmp_path):
    save_model(model, tmp_path / "m")
    code = "import sys, ids_daemon.model.scorer, ids_daemon.model.file as f; f.load_model('m'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout.split()
    assert "numba" in modules
    assert not {"sklearn", "polars"} & set(modules)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda good: b"", "not a model file"),
        (lambda good: b"\x80\x04pickle", "not a model file"),
        (lambda good: zstd.compress(b"some other text"), "not a model file"),
        (lambda good: good + good, "damaged or cut short"),
        (lambda good: good[:5], "damaged or cut short"),
        (lambda good: good[:-1], "damaged or cut short"),
        (lambda good: zstd.compress(zstd.decompress(good) + b"more"), "belong to no array"),
        (lambda good: good[:900] + bytes([good[900] ^ 1]) + good[901:], "damaged or cut short"),
        (lambda good: zstd.compress(bytes(file.MAX_MODEL_BYTES + 1), 1), "larger than the limit"),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage, cause):
    (tmp_path / "m").write_bytes(damage(file.model_bytes(model)))
    with pytest.raises(UserError, match=cause):
        load_model(tmp_path / "m")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"format_version":1', b'"format_version":2', "format 2"),
        (b'"dtype":"<f4"', b'"dtype":"|O"', "Invalid enum"),
        (b'"dtype":"<f4"', b'"dtype":"<i4"', "wrong type"),
        (b'"shape":[2,', b'"shape":[99999999,', "cut short"),
        (b'"name":"normal"', b'"name":"usual"', "start with normal"),
        (b'"inputs":', b'"later_part":1,"inputs":', "unknown field"),
        (b'"settings":{', b'"settings":{"a":' + b"[" * 100_000, "recursion"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_false_description_is_refused(model, tmp_path, old, new, cause):
    with pytest.raises(UserError, match=cause):
        load_model(write(tmp_path / "m", file._encode(model).replace(old, new, 1)))


@pytest.mark.parametrize(
    ("inputs", "threshold", "leaf", "cause"),
    [
        ([LEAF, 0, LEAF], 0, 1, "cycle"),
        ([4, LEAF, LEAF], 0, 1, "out of range"),
        ([-2, LEAF, LEAF], 0, 1, "out of range"),
        ([0, 0, LEAF], 0, 1, "differ in number"),
        ([0, LEAF], 0, 1, "wrong shape"),
        ([0, LEAF, LEAF], np.nan, 1, "not all finite"),
        ([0, LEAF, LEAF], 0, 0.5, "sum to 1"),
    ],
)
def test_an_unsafe_tree_is_refused(model, tmp_path, inputs, threshold, leaf, cause):
    trees = Trees(["normal"], np.float32([1]), np.int16(inputs), np.float32([threshold]), np.float32([[leaf], [1]]))
    unsafe = Model(model.manifest, replace(model.parts, experts=[trees, trees]))
    with pytest.raises(UserError, match=cause):
        load_model(write(tmp_path / "m", file._encode(unsafe)))
    with pytest.raises(UserError, match=cause):
        save_model(unsafe, tmp_path / "never")
    assert not (tmp_path / "never").exists()


def test_a_mutated_model_scores_or_is_refused_in_one_line(model, dataset, tmp_path):
    random, good = np.random.default_rng(0), np.frombuffer(file._encode(model), np.uint8)
    refused = 0
    for _ in range(1000):
        content = good.copy()
        content[random.integers(len(good))] = random.choice([random.integers(256), ord("0"), ord("9"), 0, 255])
        try:
            mutant = load_model(write(tmp_path / "m", content.tobytes()))
            verdicts = Scorer(mutant, dataset.features).score(dataset.rows)
        except UserError as error:
            assert "\n" not in str(error)
            refused += 1
        else:
            assert ((verdicts.attack_score >= 0) & (verdicts.attack_score <= 1)).all()
    assert 100 < refused < 900
