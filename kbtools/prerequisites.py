"""Get what a training command needs, downloading and building it if the workspace lacks it."""

from kbtools.console.progress import log
from kbtools.datasets.dataset import Dataset
from kbtools.datasets.pipeline import import_dataset
from kbtools.embeddings.space import current_embeddings
from kbtools.embeddings.text_vectors import NO_ENCODER
from kbtools.pipeline import build_conceptnet
from kbtools.training.runtime import Runtime
from kbtools.vision.dataset_features import features_for, require_features_or_photos
from kbtools.vision.store import FeatureStore
from kbtools.wikipedia.pipeline import SIMPLE, build_wikipedia
from kbtools.workspace.artifact import Artifact
from kbtools.workspace.workspace import Workspace


def training_dataset(workspace: Workspace, name: str | None) -> Dataset:
    """Open a dataset and check that it can be trained on. A workspace that has none gets OK-VQA."""
    if not workspace.names("dataset") and name in (None, "okvqa"):
        log.info("The workspace has no dataset, so OK-VQA will be used")
        import_dataset(workspace, "okvqa")
    dataset = Dataset.open(workspace, name)
    dataset.train_and_held_out()  # refuses one that cannot be trained on
    require_features_or_photos(workspace, dataset)  # before anything slow is fetched
    return dataset


def features(workspace: Workspace, dataset: Dataset, runtime: Runtime) -> FeatureStore:
    """Return a dataset's image features, extracting them if need be. That is the slowest step, so ask for it last."""
    return features_for(workspace, dataset, runtime)


def embeddings(workspace: Workspace, runtime: Runtime) -> Artifact:
    """Return the embeddings in use. If there are none, train them on the graph in use, or else on ConceptNet."""
    in_use = workspace.lookup("conceptnet")
    if in_use is None:
        log.info("The workspace has no graph, so ConceptNet will be built")
    if in_use is None or not in_use.find("embeddings"):
        build_conceptnet(workspace, encoder=NO_ENCODER, runtime=runtime)  # no model reads the text vectors
    return current_embeddings(workspace)


def corpus(workspace: Workspace) -> Artifact:
    """Return the Wikipedia corpus in use. A workspace that has none gets Simple English Wikipedia."""
    if not workspace.lookup("wikipedia"):
        log.info("The workspace has no corpus, so Simple English Wikipedia will be used")
        build_wikipedia(workspace, SIMPLE)
    return workspace.require("wikipedia")
