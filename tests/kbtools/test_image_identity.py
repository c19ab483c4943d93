"""An image is known by its content, and only COCO's images are the same in every dataset."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from kbtools.datasets.dataset import Dataset
from kbtools.datasets.okvqa import file_names
from kbtools.datasets.photos import photos_of
from kbtools.datasets.pipeline import import_dataset
from kbtools.errors import BadInput, MissingArtifact, NotFound
from kbtools.training.runtime import Runtime
from kbtools.vision.dataset_features import features_for, require_features_or_photos
from kbtools.vision.pipeline import extract_features, import_captions, import_features
from kbtools.vision.store import FeatureStore

NAMES = [f"{n}.jpg" for n in range(1, 7)]
COCO_IDS = [139, 51606, 262148, 480208]


@pytest.fixture
def folder(write, photo):
    """Writes a folder of photos, different for each `seed`."""

    def folder(name, files=NAMES, seed=0):
        for number, file in enumerate(files):
            write(f"{name}/{file}", photo(100 * seed + number))
        return write(f"{name}/notes.txt", "not a photo").parent

    return folder


@pytest.fixture
def table(write, workspace):
    """Imports a table with one question for each image."""

    def table(name, images, photos=None, question="What is it?", **options):
        rows = "".join(f"{number},{image},{question},cat\n" for number, image in enumerate(images))
        path = write(f"{name}.csv", f"id,image,question,answers\n{rows}")
        import_dataset(workspace, "table", path, name, photos, **options)
        return Dataset.open(workspace, name)

    return table


@pytest.fixture
def okvqa(write):
    """Writes OK-VQA's files, with one question for each image."""

    def okvqa(train, test):
        for split, images in (("train", train), ("test", test)):
            questions = [{"question_id": n, "image_id": n, "question": "What?"} for n in images]
            annotations = [{"question_id": n, "answers": [{"answer": f"thing {n}"}] * 10} for n in images]
            write(f"okvqa/{file_names(split)[0]}", json.dumps({"questions": questions}))
            path = write(f"okvqa/{file_names(split)[1]}", json.dumps({"annotations": annotations}))
        return path.parent

    return okvqa


@pytest.fixture
def objects(write):
    def objects(images, label):
        return write(f"{label}.jsonl", "\n".join(json.dumps({"image_id": i, "labels": [label]}) for i in images))

    return objects


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def tokens(dataset):
    return set().union(*map(dataset.image_identities, dataset.images))


@pytest.mark.parametrize("stem", ["202401011200", "000000000001"])
def test_twelve_digits_in_two_folders_are_two_images(workspace, table, folder, stem):
    names = [f"front/{stem}.jpg", f"back/{stem}.jpg"]
    photos = folder("photos", names)
    store = features_for(workspace, table("cars", names, photos), Runtime())
    assert {image: store.digest(image) for image in store.rows} == {name: digest(photos / name) for name in names}


@pytest.mark.parametrize(
    ("image", "files", "match"),
    [
        ("C:/data/front/1.JPG", ["front/1.jpg", "back/1.jpg"], "front/1.jpg"),
        ("1", ["a/1.png"], "a/1.png"),
        ("9", ["all/000000000009.jpg"], "all/000000000009.jpg"),
        ("9", ["val2014/COCO_val2014_000000000009.jpg"], "val2014/COCO_val2014_000000000009.jpg"),
        ("front/1.jpg", ["back/1.jpg"], None),
        ("1.jpg", ["front/1.jpg", "back/1.jpg"], None),
    ],
)
def test_a_photo_is_matched_only_where_its_folder_agrees(image, files, match):
    assert photos_of([image], {file: Path(file) for file in files}).get(image) == (match and Path(match))


def test_one_file_does_not_stand_for_two_images():
    assert photos_of(["front/1.jpg", "back/1.jpg"], {"1.jpg": Path("1.jpg")}) == {}


@pytest.mark.parametrize("spelling", ["{}", "{:012}.jpg", "images/{:012}.jpg", "val2014/COCO_val2014_{:012}.jpg"])
def test_a_table_of_coco_images_shares_ids_and_features(workspace, table, okvqa, objects, spelling):
    import_dataset(workspace, "okvqa", okvqa(COCO_IDS[:2], COCO_IDS[2:]))
    import_features(workspace, objects(COCO_IDS, "dog"))
    dataset = table("mine", map(spelling.format, COCO_IDS))
    assert tokens(dataset) == tokens(Dataset.open(workspace, "okvqa")) == {f"coco:{n}" for n in COCO_IDS}
    assert features_for(workspace, dataset, Runtime())["139"].tags == ("dog",)


def test_a_coco_photo_is_the_same_image_at_any_size(table, folder):
    names = [f"{n:012}.jpg" for n in COCO_IDS]
    small, large = table("small", names, folder("small", names)), table("large", names, folder("large", names, 1))
    assert small.image_identities("139") & large.image_identities("139") == {"coco:139"}


@pytest.mark.parametrize("names", [NAMES, [f"{n:012}.jpg" for n in range(1, 7)]])
def test_tables_with_the_same_names_get_their_own_photos(workspace, table, folder, names):
    first = table("first", names, folder("a", names))
    extract_features(workspace)
    second = table("second", names, folder("b", names, seed=1))
    assert not tokens(first) & tokens(second)
    store = features_for(workspace, second, Runtime())
    assert set(store.by_digest) == {digest(second.photo_folder / name) for name in names}


def test_numbered_images_belong_to_their_table(workspace, table, objects, write):
    first = table("first", range(1, 7))
    import_features(workspace, objects(range(1, 7), "dog"))
    import_captions(workspace, write("c.json", json.dumps([{"image_id": 1, "caption": "A dog."}])))
    second = table("second", range(1, 7), question="Who is it?")
    assert len(tokens(first) | tokens(second)) == 12
    assert FeatureStore.find(workspace, "second") is FeatureStore.find(workspace, "second", "captions") is None
    import_features(workspace, objects(range(1, 7), "owl"), "second")
    assert [FeatureStore.open(workspace, name)["1"].tags for name in ("first", "second")] == [("dog",), ("owl",)]


def test_an_edited_table_keeps_its_images_and_another_table_does_not(workspace, table, objects):
    before = tokens(table("mine", range(1, 7)))
    import_features(workspace, objects(range(1, 9), "dog"))
    assert tokens(table("mine", range(1, 8))) > before
    assert FeatureStore.open(workspace, "mine")["7"].tags == ("dog",)
    assert not tokens(table("mine", range(1, 7), question="Who is it?")) & before
    assert FeatureStore.find(workspace, "mine") is None


def test_imported_features_do_not_outlive_their_photos(workspace, table, folder, objects):
    table("mine", NAMES, folder("a"))
    import_features(workspace, objects(NAMES, "dog"))
    table("mine", NAMES, folder("copy"))
    assert FeatureStore.open(workspace, "mine")["1.jpg"].tags == ("dog",)
    folder("copy", NAMES[:1], seed=1)
    with pytest.raises(MissingArtifact, match=r"1 of mine's photos, such as 1\.jpg, are not those"):
        features_for(workspace, Dataset.open(workspace), Runtime())
    table("mine", NAMES, folder("b", seed=2))
    assert FeatureStore.find(workspace, "mine") is None


def test_changed_photos_are_extracted_again_with_the_same_settings(workspace, table, folder, caplog):
    table("mine", NAMES, folder("a"))
    extract_features(workspace, grid=2)
    photos = folder("b", seed=1)
    store = features_for(workspace, table("mine", NAMES, photos), Runtime())
    assert "6 of mine's photos" in caplog.text
    assert (store.digest("1.jpg"), len(store["1.jpg"].grid.vectors)) == (digest(photos / "1.jpg"), 4)

    # The same size and modification time, as `cp -p` can leave them.
    path = photos / "2.jpg"
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert features_for(workspace, Dataset.open(workspace), Runtime()).digest("2.jpg") == digest(path)
    assert "1 of mine's photos, such as 2.jpg, have changed" in caplog.text


def test_a_folder_given_only_to_extraction_is_checked_too(workspace, table, folder, caplog):
    dataset = table("mine", NAMES)
    extract_features(workspace, folder("old copy"), grid=2)
    photos = folder("a")
    extract_features(workspace, photos, grid=2)
    first = features_for(workspace, dataset, Runtime())
    folder("old copy", seed=1)
    (photos / "6.jpg").unlink()
    assert features_for(workspace, dataset, Runtime()).artifact.id == first.artifact.id
    for seed in (2, 3):
        folder("a", NAMES[:1], seed)
        store = features_for(workspace, dataset, Runtime())
        assert (store.digest("1.jpg"), len(store["1.jpg"].grid.vectors)) == (digest(photos / "1.jpg"), 4)
        assert store.digest("6.jpg") == first.digest("6.jpg")
    assert f"1 of mine's photos, such as {photos / '1.jpg'}, have changed" in caplog.text


def test_another_folder_does_not_replace_a_datasets_own_photos(workspace, table, folder):
    own = table("mine", NAMES, folder("a")).photo_folder
    extract_features(workspace)
    other = folder("b", seed=1)
    assert "dataset" not in extract_features(workspace, other)
    with pytest.raises(BadInput, match="is not the photo that mine has"):
        extract_features(workspace, other, "mine")
    assert FeatureStore.open(workspace, "mine").digest("1.jpg") == digest(own / "1.jpg")


def test_copies_of_a_photo_fall_in_one_split(table, folder):
    originals, copies = ([f"{prefix}{n}.jpg" for n in range(30)] for prefix in ("a", "copy"))
    folder("photos", originals)
    dataset = table("mine", originals + copies, folder("photos", copies))
    parts = [*dataset.train_and_held_out(), dataset.examples("test")]
    assert [len(part) for part in parts] == [44, 4, 12]
    assert [len({dataset.image_identities(example.image) for example in part}) for part in parts] == [22, 2, 6]


def test_questions_without_a_photo_are_refused_or_skipped(cli, okvqa, folder):
    files = okvqa([1, 2, 3], [4, 5])
    photos = folder("photos", ["000000000001.jpg", "COCO_train2014_000000000002.jpg", "val2014/000000000004.jpg"])
    error = cli.error("import-dataset", "okvqa", files, "--images", photos)
    assert "no photo for 2 of the 5 questions (images 3, 5)" in error
    assert "--skip-missing" in error
    assert "--images" in cli.error("import-dataset", "okvqa", files, "--skip-missing")
    result = cli("import-dataset", "okvqa", files, "--images", photos, "--skip-missing")
    assert (result["splits"], result["skipped"]) == ({"train": 2, "test": 1}, {"train": 1, "test": 1})
    answers = [example.answers[0] for example in Dataset.open(cli.workspace).all_training_examples()]
    assert answers == ["thing 1", "thing 2", "thing 3"]


def test_the_real_photos_serve_three_datasets(workspace, real_data):
    results = [
        import_dataset(workspace, format, real_data / path, None, real_data / "photos", skip_missing=True)["splits"]
        for format, path in (("okvqa", "okvqa/official"), ("aokvqa", "aokvqa"), ("table", "fvqa/questions.csv"))
    ]
    assert results == [{"train": 760, "test": 1042}, {"test": 731}, {"train": 790, "test": 789}]
    assert "coco:13445" in Dataset.open(workspace, "table").image_identities("13445")


@pytest.fixture
def coco(server, monkeypatch, photo):
    """A COCO server. `replies` gives the body and status for the images that it does not simply serve."""
    monkeypatch.setenv("KBTOOLS_COCO_URL", server.url)
    server.replies = {}

    def respond(request):
        image = int(request.path[-16:-4])
        request.send(*server.replies.get(image, [photo(image)]))

    server.respond = respond
    return server


def test_a_404_is_named_before_extraction_and_fetched_on_a_rerun(workspace, okvqa, coco):
    import_dataset(workspace, "okvqa", okvqa([1, 2, 3], [4, 5]))
    coco.replies[2] = b"", 404
    with pytest.raises(NotFound, match=r"COCO_train2014_000000000002\.jpg \(HTTP 404\).*skip_missing=True"):
        features_for(workspace, Dataset.open(workspace), Runtime())
    assert workspace.lookup("features") is None
    [failed] = extract_features(workspace)["failed"]
    assert (failed["image"], "HTTP 404" in failed["problem"]) == ("2", True)
    result = import_dataset(workspace, "okvqa", okvqa([1, 2, 3], [4, 5]), "rest", workspace.cache / "downloads", True)
    assert result["skipped"] == {"train": 1}

    coco.replies.clear()
    coco.requests.clear()
    assert len(features_for(workspace, Dataset.open(workspace, "okvqa"), Runtime()).rows) == 5
    assert [request.path for request in coco.requests] == ["/train2014/COCO_train2014_000000000002.jpg"]


def test_a_damaged_download_is_fetched_again(workspace, okvqa, coco, photo):
    import_dataset(workspace, "okvqa", okvqa([1, 2, 3], [4, 5]))
    coco.replies[2] = [photo(size=(400, 300))[:2000]]
    with pytest.raises(BadInput, match=r"000000000002\.jpg is damaged"):
        features_for(workspace, Dataset.open(workspace), Runtime())
    coco.replies.clear()
    assert len(features_for(workspace, Dataset.open(workspace), Runtime()).rows) == 5


def test_a_server_with_no_photos_is_given_up_early(workspace, okvqa, coco):
    import_dataset(workspace, "okvqa", okvqa(range(1, 400), range(400, 500)))
    coco.respond = lambda request: request.send(status=404)
    with pytest.raises(NotFound, match=r"HTTP 404.*KBTOOLS_COCO_URL"):
        extract_features(workspace)
    assert len(coco.requests) == 24


def test_a_dataset_whose_photos_an_older_import_merged_is_not_trained_on(workspace, table, folder):
    photos = folder("photos", ["front/202401011200.jpg", "back/202401011200.jpg", "1.jpg"])
    manifest_path = table("cars", ["202401011200", "1.jpg"]).artifact.path / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["metrics"]["image_scope"]
    manifest["settings"]["photos"] = str(photos)
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(BadInput, match=r"took back/202401011200\.jpg and .* for one image"):
        require_features_or_photos(workspace, Dataset.open(workspace))
