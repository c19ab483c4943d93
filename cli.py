"""The `kbtools` command line. Each command is a thin shell over one function or method that `import kbtools` offers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from articlenet.config import PRESETS as ARTICLENET_PRESETS
from articlenet.config import ArticleNetConfig
from kbtools.commands.command import Application, Command, CommandsByJob, Result, print_version, register
from kbtools.commands.options import (
    ColumnOrder,
    ComparisonOutput,
    Database,
    DatasetName,
    DeviceOptions,
    Limit,
    Overwrite,
    PrecisionOptions,
    ScoringOptions,
    SkipSeen,
    Split,
    Term,
    TrainingImageOptions,
    TrainingOptions,
    flag,
    preset_default,
)
from kbtools.conceptnet.config import GraphConfig
from kbtools.console.terminal import without
from kbtools.embeddings.config import BENCHMARK_PRESETS, KGE_PRESETS, KgeConfig
from kbtools.runtime.config import choose, comma_separated
from kbtools.vision.extraction.config import DEFAULT_MODELS, ExtractionConfig
from vqa_models.catalog import CATALOG

if TYPE_CHECKING:
    from kbtools.conceptnet.graph import Graph

START = "Get started"
BUILD = "Build the knowledge"
LOOK_UP = "Look things up"
DATA = "Prepare a dataset"
TRAIN = "Train"
SCORE = "Score and compare"
MANAGE = "Manage the workspace"

BENCHMARK = BENCHMARK_PRESETS["small"]
VlmKnowledge = Annotated[
    str | None, Option(help="vlm: none, facts, sentences or facts,sentences.", show_default="what there is")
]
Scorer = Annotated[str, Option(help="complex, distmult, transe or rotate.")]
Relations = Annotated[list[str] | None, Option(help="Only these relations, such as IsA,UsedFor.", show_default="all")]
Runs = Annotated[list[str] | None, Argument(help="Runs and files of predictions.", show_default="all runs")]


class Commands(CommandsByJob):
    JOBS = (START, BUILD, LOOK_UP, DATA, TRAIN, SCORE, MANAGE)


app = Application(
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, such as a database's password
)
graph = typer.Typer(help="Look up concepts, edges and paths in the graph, and edit it.", no_args_is_help=True)
wiki = typer.Typer(help="Search the Wikipedia corpus.", no_args_is_help=True)
app.add_typer(graph, name="graph", rich_help_panel=LOOK_UP, epilog="Example: kbtools graph edges giraffe")
app.add_typer(wiki, name="wiki", rich_help_panel=LOOK_UP, epilog='Example: kbtools wiki search "what do pandas eat"')


@app.callback(epilog="Example: kbtools demo")
def main(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=print_version)] = False,
) -> None:
    """Turn ConceptNet and Wikipedia into knowledge that a visual question answering model can use."""


# Get started


@register(app, "demo", START)
class Demo(DeviceOptions):
    """Build, train and answer a question offline, on a small model-written sample."""

    EXAMPLE = "demo"

    def execute(self) -> Result:
        from vqa_models.demo import demo

        return demo(**self.arguments())


@register(app, "ask", START)
class Ask(PrecisionOptions):
    """Answer a question about a photo, with the evidence."""

    EXAMPLE = 'ask photo.jpg "What does this animal eat?"'

    image: Annotated[str, Argument(help="A photo, or the id of an image in the run's features.")]
    question: Annotated[str, Argument(help="A question in English.")]
    run: Annotated[str | None, Option(help="A trained run, or vlm.", show_default="the only trained one, else vlm")] = (
        None
    )
    top: Limit = 5
    drawing: Annotated[
        Path | None, Option(help="nscl: a PNG to draw the steps in.", show_default="a temporary file")
    ] = None
    replace: Overwrite = False
    knowledge: VlmKnowledge = None

    def execute(self) -> Result:
        from vqa_models.ask import ask

        return ask(**self.arguments())

    def for_people(self, result: Result) -> Result:
        evidence = result["evidence"]
        if evidence["features"]["source"] != "pixels" or any(map(evidence.get, ("objects", "words", "steps"))):
            return result
        # A model that reads pixels has no objects or attention, and spells each answer in one way.
        shown = {key: evidence[key] for key in ("model_alone", "labels") if key in evidence}
        if "facts" in evidence["used"]:
            shown["facts"] = [{key: fact[key] for key in ("score", "text", "source")} for fact in evidence["facts"]]
        if "sentences" in evidence["used"]:
            shown["sentences"] = evidence["sentences"]
        if note := evidence["features"].get("note"):
            shown["note"] = note
        return {"answers": without(result["answers"], "label"), **shown}


@register(app, "serve", START)
class Serve(PrecisionOptions):
    """Serve ConceptNet's web API, and a local page to ask about photos and browse the knowledge."""

    EXAMPLE = "serve --port 8000"

    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8765
    host: Annotated[
        str, Option(help="Any other address, such as 0.0.0.0, serves only the read-only web API.", metavar="ADDRESS")
    ] = "127.0.0.1"
    allow_origins: Annotated[
        list[str] | None,
        Option("--allow-origin", help="A site whose scripts may call the web API.", metavar="URL", show_default="none"),
    ] = None
    allow_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", help="A domain name of this server.", metavar="NAME", show_default="none"),
    ] = None
    db: Database = None

    def execute(self) -> None:
        from vqa_models.web.server import serve

        serve(**self.arguments(), on_ready=lambda url: self.show({"url": url}))


# Build the knowledge


@register(app, "build-conceptnet", BUILD)
class BuildConceptnet(TrainingOptions):
    """Build the graph, its embeddings and their index from ConceptNet or your own triples."""

    EXAMPLE = "build-conceptnet --dump official --triples facts.csv"

    dump: Annotated[
        str | None,
        Option(
            help='A path, a URL or "official". With no options, the graph in use is kept.',
            show_default="official, unless --triples is given",
        ),
    ] = None
    triples: Annotated[
        list[Path] | None, Option(help="Your own table of start, relation and end.", show_default="none")
    ] = None
    columns: ColumnOrder = None
    max_nodes: Annotated[int, Option(help="Keep this many of the best-connected concepts.")] = GraphConfig.max_nodes
    languages: Annotated[
        list[str] | None, Option("--language", help="Languages to keep.", show_default=",".join(GraphConfig.languages))
    ] = None
    keep_senses: Annotated[bool, flag("--keep-senses", "Keep cat/n and cat/v as separate concepts.")] = False
    relations: Annotated[list[str] | None, Option("--relation", help="Relations to keep.", show_default="all")] = None
    min_weight: Annotated[
        float | None, Option(help="Drop lighter edges. Weights depend on an edge's source.", show_default="none")
    ] = None
    around: Annotated[
        Path | None, Option(help="Keep only the neighbourhood of these words, one a line.", show_default="none")
    ] = None
    around_dataset: Annotated[
        str | None, Option(help="Keep only the neighbourhood of a dataset's training words.", show_default="none")
    ] = None
    hops: Annotated[int, Option(help="How far that neighbourhood reaches.")] = GraphConfig.hops
    drop_edits: Annotated[bool, flag("--drop-edits", "Leave out what graph add and graph remove did.")] = False
    # Not from $KBTOOLS_DB: replacing a team's graph must be asked for.
    db: Annotated[
        str | None, Option(help="Also copy the graph to this PostgreSQL database.", metavar="URL", show_default="none")
    ] = None
    until: Annotated[str, Option(help="The last stage to build: graph, embeddings or index.")] = "index"
    scorer: Scorer = KgeConfig.scorer
    dim: Annotated[
        int | None, Option(help="Real numbers in each vector.", show_default=preset_default(KGE_PRESETS, "dim"))
    ] = None
    init: Annotated[
        Path | None, Option(help="Start from GloVe, Numberbatch or word2vec vectors.", show_default="random")
    ] = None
    encoder: Annotated[
        str | None,
        Option(
            help='The text encoder for relatedness: a Hugging Face id, a folder or "none".',
            show_default="all-MiniLM-L6-v2",
        ),
    ] = None

    def execute(self) -> Result:
        from kbtools.pipeline import build_conceptnet

        return build_conceptnet(**self.arguments("dump"))


@register(app, "build-wikipedia", BUILD)
class BuildWikipedia(PrecisionOptions):
    """Split Wikipedia into sentences and index them."""

    EXAMPLE = "build-wikipedia simple"

    source: Annotated[
        str | None,
        Argument(
            help='An XML dump, JSON lines or WikiExtractor output; "simple" to download; "api" for the live site.',
            show_default="the corpus in use, else simple",
        ),
    ] = None
    dense: Annotated[bool, flag("--dense", "Also build the dense index. Slow on a CPU, but resumable.")] = False
    encoder: Annotated[
        str | None,
        Option(help="The dense index's encoder: a Hugging Face id or a folder.", show_default="all-MiniLM-L6-v2"),
    ] = None
    workers: Annotated[int | None, Option(help="Processes that clean the text.", show_default="one a core")] = None
    contact: Annotated[
        str | None,
        Option(envvar="KBTOOLS_CONTACT", help="Your email address or URL, sent to Wikimedia.", show_default="none"),
    ] = None
    terms: Annotated[
        Path | None, Option(help="api: what to search for, one a line.", show_default="the dataset's words")
    ] = None
    pairs: Annotated[bool, flag("--pairs", "api: also search for pairs of words, as the paper did.")] = False
    dataset: DatasetName = None

    def execute(self) -> Result:
        from kbtools.wikipedia.pipeline import build_wikipedia

        return build_wikipedia(**self.arguments())


# Look things up


@register(app, "retrieve", LOOK_UP)
class Retrieve(DeviceOptions):
    """Find the facts and sentences that bear on a question, or on each of a dataset's questions."""

    EXAMPLE = 'retrieve "What does this animal eat?" --labels giraffe'

    question: Annotated[str | None, Argument(help="A question in English. Leave it out with --dataset.")] = None
    photo: Annotated[Path | None, Option(help="The photo that it is about.", metavar="FILE", show_default="none")] = (
        None
    )
    labels: Annotated[
        list[str] | None, Option(help="What the photo shows, such as giraffe,tree.", show_default="found in --photo")
    ] = None
    answer: Annotated[
        str | None, Option(help="Give the evidence for or against this candidate.", metavar="TEXT", show_default="none")
    ] = None
    facts: Annotated[int, Option(help="The most facts to give.")] = 10
    sentences: Annotated[int, Option(help="The most sentences to give.")] = 5
    dataset: DatasetName = None
    split: Split = "test"
    output: Annotated[
        Path | None,
        Option(help="Write a line for each of the dataset's questions.", metavar="FILE.jsonl", show_default="none"),
    ] = None
    labels_from: Annotated[str, Option(help="For a dataset: auto, features, photos or none.")] = "auto"
    reranker: Annotated[str, Option(help="auto uses a trained ArticleNet; none is quicker.")] = "auto"
    replace: Overwrite = False

    def execute(self) -> Result:
        from articlenet.retrieval import retrieve

        return retrieve(**self.arguments())

    def for_people(self, result: Result) -> Result:
        shown = {key: value for key, value in result.items() if value or key not in ("labels", "notes")}
        if "facts" in result:
            shown["facts"] = [{key: fact[key] for key in ("score", "source", "text")} for fact in result["facts"]]
            shown["sentences"] = [
                {"score": sentence["score"], "text": f"{sentence['title']}: {sentence['text']} {sentence['url']}"}
                for sentence in result["sentences"]
            ]
        return shown


class GraphCommand(Command):
    """A look-up that works on the workspace's graph or on a shared database."""

    db: Database = None

    def open_graph(self) -> "Graph":
        from kbtools.conceptnet.graph import Graph

        return Graph.open(self.workspace, self.db)


@register(graph, "edges")
class Edges(GraphCommand):
    """List a concept's edges, heaviest first."""

    EXAMPLE = 'graph edges "Coffee pots" --relation UsedFor'

    term: Term
    relation: Relations = None
    direction: Annotated[str, Option(help="out for edges that start at TERM, in for those that end there.")] = "both"
    other: Annotated[
        str | None, Option(help="Only edges with this concept at the other end.", metavar="TERM", show_default="any")
    ] = None
    min_weight: Annotated[float | None, Option(help="Only edges that weigh at least this.", show_default="any")] = None
    limit: Annotated[int, Option(help="The most edges to give; 0 gives all.")] = 50
    offset: Annotated[int, Option(help="Edges to skip.")] = 0
    format: Annotated[str, Option(help="kbtools, or conceptnet for the web API's JSON.")] = "kbtools"

    def execute(self) -> Result:
        from kbtools.conceptnet.web_api import web_api_reply

        query = self.term, self.relation, self.limit, self.offset
        filters: dict[str, Any] = {"direction": self.direction, "other": self.other, "min_weight": self.min_weight}
        if choose("format", self.format, ("kbtools", "conceptnet")) == "conceptnet":
            self.as_json = True
            return web_api_reply(self.open_graph(), *query, **filters)
        return self.open_graph().edges(*query, **filters).summary()


@register(graph, "path")
class Paths(GraphCommand):
    """Find the shortest paths between two concepts."""

    EXAMPLE = "graph path dog owl"

    start: Annotated[str, Argument(help="A concept.")]
    end: Annotated[str, Argument(help="Another concept.")]
    limit: Limit = 5
    max_hops: Annotated[int, Option(help="The most edges in a path.")] = 4

    def execute(self) -> Result:
        paths = self.open_graph().paths(self.start, self.end, self.limit, self.max_hops)
        return {"paths": [[edge.summary() for edge in path] for path in paths]}

    def for_people(self, result: Result) -> Result:
        lines = []
        for path in result["paths"]:
            steps = [f"{edge['start']} {edge['relation']} {edge['end']}" for edge in path]
            lines.append({"path": " | ".join(steps) or "the same concept"})
        return {"paths": lines}


@register(graph, "subgraph")
class Subgraph(GraphCommand):
    """Extract the subgraph that connects two texts, such as a question and an answer, or each pair in a file."""

    EXAMPLE = 'graph subgraph --from "What does a zebra eat?" --to grass'

    source: Annotated[str | None, Option("--from", help="The first text.", metavar="TEXT", show_default="none")] = None
    target: Annotated[str | None, Option("--to", help="The second text.", metavar="TEXT", show_default="none")] = None
    input: Annotated[
        Path | None, Option(help='Pairs, with "from" and "to" on each line.', metavar="FILE.jsonl", show_default="none")
    ] = None
    output: Annotated[
        Path | None, Option(help="Write each pair's subgraph here.", metavar="FILE.jsonl", show_default="none")
    ] = None
    hops: Annotated[int, Option(help="The most edges in a connecting path, up to 4.")] = 2
    relation: Relations = None
    all_pairs: Annotated[bool, flag("--all-pairs", "Also connect the concepts of one text, as QA-GNN does.")] = False
    replace: Overwrite = False

    def execute(self) -> Result:
        if self.source is not None and self.target is not None and not (self.input or self.output):
            subgraph = self.open_graph().subgraph(self.source, self.target, self.hops, self.relation, self.all_pairs)
            return subgraph.summary()
        if self.input and self.output and self.source is None and self.target is None:
            from kbtools.conceptnet.schema_graph_files import write_subgraphs

            return write_subgraphs(**self.arguments())
        raise typer.BadParameter("Give either --from and --to, or --input and --output.")


@register(graph, "link")
class Link(GraphCommand):
    """Find the concepts that a text mentions, with their character offsets."""

    EXAMPLE = 'graph link "Two zebras under a tree"'

    text: Annotated[str, Argument(help="Any running text.")]

    def execute(self) -> Result:
        return {"concepts": [mention._asdict() for mention in self.open_graph().link(self.text)]}


@register(graph, "similar")
class Similar(Command):
    """List the concepts whose vectors are nearest to a concept's."""

    EXAMPLE = "graph similar giraffe"

    term: Term
    limit: Limit = 10
    rare: Annotated[bool, flag("--rare", "Include concepts that have only a few edges.")] = False

    def execute(self) -> Result:
        from kbtools.embeddings.space import ConceptSpace

        space = ConceptSpace.open(self.workspace)
        concepts = [each._asdict() for each in space.similar(self.term, self.limit, self.rare)]
        note = {"note": space.note} if space.note else {}
        return {"concept": space.graph.concept(self.term).term, "concepts": concepts} | note


@register(graph, "relatedness")
class Relatedness(Command):
    """Say how related two words or phrases are, from -1 to 1. They need not be in the graph."""

    EXAMPLE = 'graph relatedness giraffe "tall trees"'

    first: Annotated[str, Argument(help="A word, a phrase or a URI.")]
    second: Annotated[str, Argument(help="Another.")]

    def execute(self) -> Result:
        from kbtools.embeddings.space import ConceptSpace

        space = ConceptSpace.open(self.workspace)
        unknown = [text for text in (self.first, self.second) if not space.find_concept(text)]
        note = {"note": space.note} if space.note else {}
        return {"relatedness": space.relatedness(self.first, self.second), "unknown": unknown} | note

    def for_people(self, result: Result) -> Result:
        return {"not in the graph" if key == "unknown" else key: value for key, value in result.items() if value != []}


@register(graph, "predict")
class Predict(Command):
    """Predict the other end of an edge, by the embeddings."""

    EXAMPLE = "graph predict giraffe AtLocation"

    term: Term
    relation: Annotated[str, Argument(help="Such as IsA.")]
    limit: Limit = 10
    reverse: Annotated[bool, flag("--reverse", "Predict the start, with TERM as the end.")] = False
    new: Annotated[bool, flag("--new", "Leave out the edges that the graph already has.")] = False

    def execute(self) -> Result:
        from kbtools.embeddings.space import ConceptSpace

        space = ConceptSpace.open(self.workspace)
        predicted = space.predict(self.term, self.relation, self.limit, self.reverse, self.new)
        known = space.known_ends(self.term, self.relation, self.reverse)
        concepts = [{"term": term, "score": score, "known": term in known} for term, score in predicted]
        return {"concept": space.graph.concept(self.term).term, "concepts": concepts}


class EditCommand(Command):
    """A change to the graph in use."""

    path: Annotated[Path, Argument(help="A table of start, relation and end.", metavar="FILE")]
    columns: ColumnOrder = None
    # Not from $KBTOOLS_DB: changing a team's graph must be asked for.
    db: Annotated[
        str | None, Option(help="Also update this database's copy of the graph.", metavar="URL", show_default="none")
    ] = None


@register(graph, "add")
class Add(EditCommand, DeviceOptions):
    """Add facts to the graph, with no rebuild. Later builds keep them."""

    EXAMPLE = "graph add facts.csv"

    def execute(self) -> Result:
        from kbtools.editing import graph_add

        return graph_add(**self.arguments())


@register(graph, "remove")
class Remove(EditCommand):
    """Take facts out of the graph, with no rebuild. Later builds leave them out."""

    EXAMPLE = "graph remove wrong.csv"

    def execute(self) -> Result:
        from kbtools.editing import graph_remove

        return graph_remove(**self.arguments())


@register(graph, "export")
class Export(GraphCommand):
    """Write the edges as a table, or the vectors in word2vec's format."""

    EXAMPLE = "graph export edges.parquet"

    path: Annotated[
        Path, Argument(help="Edges: .tsv, .csv or .parquet. Vectors: .txt, .vec, .txt.gz or .bin.", metavar="FILE")
    ]
    replace: Overwrite = False
    graph_vectors: Annotated[bool, flag("--graph-vectors", "Write the trained embeddings, without the text's.")] = False

    def execute(self) -> Result:
        from kbtools.export import export

        return export(**self.arguments())


@register(wiki, "search", context_settings={"ignore_unknown_options": True})  # a text may begin with a minus sign
class Search(DeviceOptions):
    """Find the sentences that best match a text."""

    EXAMPLE = 'wiki search "what do pandas eat"'

    text: Annotated[str, Argument(help="Plain words; quotes and operators are only text.")]
    limit: Limit = 10
    retriever: Annotated[str, Option(help="bm25, paper, dense or fusion.")] = "bm25"

    def execute(self) -> Result:
        from kbtools.wikipedia.search import SentenceSearch

        search = SentenceSearch.open(self.workspace, self.retriever, self.arguments()["runtime"])
        return {"sentences": [sentence._asdict() for sentence in search.search(self.text, self.limit)]}


# Prepare a dataset


@register(app, "import-dataset", DATA)
class ImportDataset(Command):
    """Store a dataset's questions and answers."""

    EXAMPLE = "import-dataset table questions.csv --images photos"

    format: Annotated[str, Argument(help="okvqa, vqa, aokvqa, clevr or table.")]
    path: Annotated[
        Path | None, Argument(help="A folder of official files, or a table.", show_default="okvqa is downloaded")
    ] = None
    name: Annotated[str | None, Option(help="What to call the dataset.", show_default="the format")] = None
    images: Annotated[Path | None, Option(help="The folder of its photos.", show_default="none")] = None
    skip_missing: Annotated[bool, flag("--skip-missing", "Keep only the questions that have a photo.")] = False

    def execute(self) -> Result:
        from kbtools.datasets.pipeline import import_dataset

        return import_dataset(**self.arguments())


@register(app, "extract-features", DATA)
class ExtractFeatures(PrecisionOptions):
    """Turn photos into regions, a feature grid, labels and captions."""

    EXAMPLE = "extract-features photos --captions 2"

    images: Annotated[Path | None, Argument(help="A folder of photos.", show_default="the dataset's, or COCO's")] = None
    dataset: DatasetName = None
    detector: Annotated[str, Option(help="A Hugging Face id, a folder or none.")] = DEFAULT_MODELS["detector"]
    backbone: Annotated[str, Option(help="A Hugging Face id, a folder or none.")] = DEFAULT_MODELS["backbone"]
    grid: Annotated[int, Option(help="Cells on each side of the backbone's grid.")] = ExtractionConfig.grid
    captions: Annotated[int, Option(help="Captions to write for each photo.")] = ExtractionConfig.captions
    captioner: Annotated[str, Option(help="A Hugging Face id or a folder.")] = DEFAULT_MODELS["captioner"]

    def execute(self) -> Result:
        from kbtools.vision.pipeline import extract_features

        return extract_features(**self.arguments())


@register(app, "import-features", DATA)
class ImportFeatures(Command):
    """Store the regions and labels that another tool found in each image."""

    EXAMPLE = "import-features objects.jsonl"

    paths: Annotated[
        list[Path], Argument(help="Objects JSON lines, bottom-up TSV, MCAN .npz folders or BAN HDF5.", metavar="FILES")
    ]
    dataset: DatasetName = None

    def execute(self) -> Result:
        from kbtools.vision.pipeline import import_features

        return import_features(**self.arguments())


@register(app, "import-captions", DATA)
class ImportCaptions(Command):
    """Store captions for a dataset's images."""

    EXAMPLE = "import-captions captions_val2014.json"

    paths: Annotated[list[Path], Argument(help="COCO captions or results JSON.", metavar="FILES")]
    dataset: DatasetName = None

    def execute(self) -> Result:
        from kbtools.vision.pipeline import import_captions

        return import_captions(**self.arguments())


# Train


class ModelInputOptions(TrainingImageOptions):
    """For the commands that train VQA models."""

    word_vectors: Annotated[
        str | None,
        Option(help="A GloVe or word2vec file, glove to download it, or none.", show_default="none; paper: glove"),
    ] = None
    captions: Annotated[
        str | None, Option(help="none, stored, or labels to read the labels as a caption.", show_default="the model's")
    ] = None


@register(app, "vqa-train", TRAIN)
class VqaTrain(ModelInputOptions):
    """Train a VQA model, then score the test split."""

    EXAMPLE = "vqa-train --model ban --knowledge kge,articlenet"

    model: Annotated[str, Option(help=f"One of: {', '.join(CATALOG)}.")] = "ban"
    knowledge: Annotated[
        str | None,
        Option(
            help="none, or any of kge,articlenet and, for vlm, facts,sentences.",
            show_default="none; vlm: the facts and sentences that there are",
        ),
    ] = None
    reader: Annotated[
        str | None, Option(help="vlm: also weigh this run's answers.", metavar="RUN", show_default="none")
    ] = None
    control: Annotated[str, Option(help="shuffled trains the same model with its knowledge scrambled.")] = "none"
    init_from: Annotated[str | None, Option(help="Fine-tune this run.", metavar="RUN", show_default="none")] = None
    skip_seen: SkipSeen = False
    supervision: Annotated[str, Option(help="nscl: learn from answers, or from programs.")] = "answers"
    boxes: Annotated[Path | None, Option(help="nscl: a detections file.", show_default="from the scenes")] = None
    concepts: Annotated[Path | None, Option(help="nscl: a domain's vocabulary, as TOML.", show_default="CLEVR's")] = (
        None
    )
    name: Annotated[
        str | None, Option(help="What to call the run.", metavar="RUN", show_default="the model and its knowledge")
    ] = None
    replace: Annotated[bool, flag("--replace", "Take the name from a run that has other settings.")] = False

    def execute(self) -> Result:
        from vqa_models.pipeline import vqa_train

        return vqa_train(**self.arguments())


@register(app, "grid", TRAIN)
class Grid(ModelInputOptions, ComparisonOutput):
    """Train every model with every knowledge source and seed, skipping finished runs, and compare them."""

    EXAMPLE = "grid --model ban,mutan --knowledge none --knowledge kge --seeds 3"

    models: Annotated[list[str], Option("--model", help="Models, separated by commas.")]
    knowledge: Annotated[
        list[str] | None, Option(help="One combination, such as kge,articlenet. Repeat it.", show_default="none")
    ] = None
    seeds: Annotated[int, Option(min=1, help="How many seeds to run, starting from --seed.")] = 1

    def execute(self) -> Result:
        from vqa_models.pipeline import grid

        arguments = self.arguments("models", "knowledge", "seeds")
        arguments["models"] = comma_separated(self.models)
        arguments["knowledge"] = self.knowledge or ["none"]
        arguments["seeds"] = range(self.seeds)
        return grid(**arguments)


@register(app, "train-articlenet", TRAIN)
class TrainArticlenet(TrainingImageOptions):
    """Train ArticleNet to find the Wikipedia sentences that hold the answer."""

    EXAMPLE = "train-articlenet --retriever bm25"

    retriever: Annotated[
        str | None,
        Option(
            help="auto, bm25, paper, dense, fusion or ranked.",
            show_default=preset_default(ARTICLENET_PRESETS, "retriever"),
        ),
    ] = None
    folds: Annotated[int, Option(help="Cross-fit the training questions' memories; 0 does not.")] = (
        ArticleNetConfig.folds
    )

    def execute(self) -> Result:
        from articlenet.pipeline import train_articlenet

        return train_articlenet(**self.arguments())


@register(app, "kge-train", TRAIN)
class KgeTrain(TrainingOptions):
    """Train and score graph embeddings on a link-prediction benchmark, such as WN18RR."""

    EXAMPLE = "kge-train WN18RR --scorer rotate"

    folder: Annotated[Path, Argument(help="A folder with train.txt, valid.txt and test.txt.")]
    columns: ColumnOrder = None
    scorer: Scorer = KgeConfig.scorer
    dim: Annotated[
        int | None, Option(help="Real numbers in each vector.", show_default=preset_default(BENCHMARK_PRESETS, "dim"))
    ] = None
    regularisation: Annotated[float, Option(help="The weight of the N3 penalty.")] = BENCHMARK.regularisation
    learning_rate: Annotated[float, Option(help="Adagrad's learning rate.")] = BENCHMARK.learning_rate

    def execute(self) -> Result:
        from kbtools.embeddings.benchmark import kge_train

        return kge_train(**self.arguments("folder"))


# Score and compare


@register(app, "score", SCORE)
class Score(ScoringOptions):
    """Score any model's predictions by the dataset's official metric."""

    EXAMPLE = "score predictions.json"

    predictions: Annotated[Path, Argument(help="JSON, JSON lines, a table or .xlsx, as evaluation tools write them.")]

    def execute(self) -> Result:
        from kbtools.evaluation.pipeline import score

        return score(**self.arguments())


@register(app, "evaluate", SCORE)
class Evaluate(PrecisionOptions):
    """Answer a split's questions with a run, and score them."""

    EXAMPLE = "evaluate ban-kge --split held-out"

    run: Annotated[
        str | None, Argument(help="A trained run, or vlm.", show_default="the only trained one, else vlm")
    ] = None
    dataset: Annotated[
        str | None, Option(help="Score on this dataset, from its photos.", metavar="NAME", show_default="the run's own")
    ] = None
    split: Split = "test"
    skip_seen: SkipSeen = False
    knowledge: VlmKnowledge = None
    control: Annotated[str, Option(help="vlm: shuffled gives each question another one's knowledge.")] = "none"

    def execute(self) -> Result:
        from vqa_models.scoring import evaluate

        return evaluate(**self.arguments())


@register(app, "rerank", SCORE)
class Rerank(DeviceOptions):
    """Check another model's candidate answers against the knowledge, and put them in a new order."""

    EXAMPLE = "rerank candidates.jsonl --output answers.jsonl"

    candidates: Annotated[Path, Argument(help="JSON lines with question_id and candidates: answer, score.")]
    output: Annotated[Path, Option(help="The JSON lines file to write.", metavar="FILE")]
    dataset: DatasetName = None
    split: Split = "test"
    knowledge: Annotated[str | None, Option(help="facts, sentences or both.", show_default="what there is")] = None
    labels_from: Annotated[str, Option(help="The images' labels: auto, features, photos or none.")] = "auto"
    skip_seen: SkipSeen = False
    replace: Overwrite = False

    def execute(self) -> Result:
        from vqa_models.vlm.rerank import rerank

        return rerank(**self.arguments())


@register(app, "compare", SCORE)
class Compare(ScoringOptions, PrecisionOptions, ComparisonOutput):
    """Compare runs and files of predictions with the first one, with paired 95% intervals."""

    EXAMPLE = "compare ban-none ban-kge llava.jsonl"

    runs: Runs = None
    skip_seen: SkipSeen = False
    output: Annotated[Path | None, Option(help="Also write the table, as .csv, .md or .tex.", show_default="none")] = (
        None
    )
    replace: Overwrite = False

    def execute(self) -> Result:
        from vqa_models.comparison import compare

        return compare(**self.arguments())


@register(app, "report", SCORE)
class Report(ScoringOptions, PrecisionOptions):
    """Write one self-contained HTML page that compares runs and files of predictions."""

    EXAMPLE = "report ban-none ban-kge --output report.html"

    runs: Runs = None
    skip_seen: SkipSeen = False
    output: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html")
    replace: Overwrite = False

    def execute(self) -> Result:
        from vqa_models.report.page import report

        return report(**self.arguments())


@register(app, "kge-eval", SCORE)
class KgeEval(Command):
    """Score the graph's embeddings against people's ratings of word pairs."""

    EXAMPLE = "kge-eval --word-similarity men.txt"

    word_similarity: Annotated[Path, Option(help="Lines of word, word and rating, such as MEN.", metavar="FILE")]

    def execute(self) -> Result:
        from kbtools.embeddings.similarity import kge_eval

        return kge_eval(**self.arguments())


# Manage the workspace


@register(app, "status", MANAGE)
class Status(Command):
    """Show what the workspace holds, and what to do next."""

    EXAMPLE = "status --verify"

    verify: Annotated[bool, flag("--verify", "Read every file to find damage, and exit with 1 if there is any.")] = (
        False
    )

    def execute(self) -> Result:
        from kbtools.workspace.status import status

        return status(**self.arguments())

    def exit_status(self, result: Result) -> int:
        return 1 if self.verify and result["problems"] else 0


@register(app, "restore", MANAGE)
class Restore(Command):
    """Put a replaced graph, corpus, dataset, feature store or run back in use."""

    EXAMPLE = "restore index/0123456789abcdef-012345"

    artifact: Annotated[str, Argument(help="An id from the replacement's message, or from `kbtools status`.")]

    def execute(self) -> Result:
        from kbtools.workspace.status import restore

        return restore(**self.arguments())


@register(app, "prune", MANAGE)
class Prune(Command):
    """List the artifacts that nothing needs any more, and with --yes delete them."""

    EXAMPLE = "prune --yes"

    artifacts: Annotated[
        list[str] | None,
        Argument(
            help="Only these. What was last in use, and recent unfinished work, go only if named.", show_default="all"
        ),
    ] = None
    delete: Annotated[bool, flag("--yes", "Delete them.")] = False

    def execute(self) -> Result:
        from kbtools.workspace.status import prune

        return prune(**self.arguments())


if __name__ == "__main__":
    app()
