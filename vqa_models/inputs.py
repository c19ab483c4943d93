"""The inputs that the classifiers and the reader have in common, prepared if the workspace lacks them."""

from articlenet.pipeline import train_articlenet
from kbtools import prerequisites
from kbtools.datasets.dataset import Dataset
from kbtools.errors import BadInput, MissingArtifact
from kbtools.progress import log
from kbtools.vision.store import FeatureStore
from kbtools.workspace.artifact import Artifact
from vqa_models.family import Request


def earlier_work(request: Request) -> dict[str, Artifact]:
    """The run to start from and the dataset to keep away from. Also refuses settings that contradict each other."""
    workspace, config, options = request.workspace, request.config, request.options
    if config.control == "shuffled" and not request.knowledge:
        raise BadInput("--control shuffled scrambles the knowledge, and there is none. Add --knowledge.")
    if config.captions == "labels" and not config.reads_labels_as_caption:
        raise BadInput(f"{request.model} reads the labels already. Leave out --captions labels.")
    inputs = {}
    if "init_from" in options:
        inputs["parent"] = workspace.require("run", workspace.pick("run", options["init_from"]))
    if "exclude_images_of" in options:
        inputs["excluded"] = Dataset.open(workspace, options["exclude_images_of"]).artifact
    return inputs


def data_and_memories(request: Request) -> dict[str, Artifact]:
    """Whatever can be refused comes before whatever is slow."""
    workspace, runtime = request.workspace, request.runtime
    dataset = prerequisites.training_dataset(workspace, request.dataset)
    inputs = {"dataset": dataset.artifact}
    if request.config.captions == "stored":
        inputs["captions"] = _captions(request, dataset)
    if "kge" in request.knowledge:
        inputs["embeddings"] = prerequisites.embeddings(workspace, runtime)
    if "articlenet" in request.knowledge and not workspace.lookup("articlenet", dataset.name):
        log.info("%s has no ArticleNet, so one will be trained", dataset.name)
        train_articlenet(workspace, dataset.name, runtime=runtime)
    inputs["features"] = prerequisites.features(workspace, dataset, runtime).artifact
    if "articlenet" in request.knowledge:
        inputs["articlenet"] = workspace.require("articlenet", dataset.name)
        read = inputs["articlenet"].input("retrieval").manifest["inputs"]
        if changed := [role for role in ("dataset", "features") if read[role] != inputs[role].id]:
            raise MissingArtifact(
                f"The {' and '.join(changed)} changed after ArticleNet was trained. Run: kbtools train-articlenet"
            )
    return inputs


def _captions(request: Request, dataset: Dataset) -> Artifact:
    try:
        store = FeatureStore.open(request.workspace, dataset.name, "captions")
        store.require(example.image for example in dataset.all_examples())
    except (BadInput, MissingArtifact) as error:
        other_way = "\nOr add --captions labels, to read the labels as a caption."
        raise type(error)(f"{error}{other_way * request.config.reads_labels_as_caption}") from None
    return store.artifact
