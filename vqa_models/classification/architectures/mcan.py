"""MCAN: the modular co-attention network, alone and with graph embeddings and captions."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor, nn

from kbtools.layers.dropout import Dropout
from kbtools.layers.recurrent import Lstm
from kbtools.layers.words import WordTable
from vqa_models.classification.answer_head import AnswerHead
from vqa_models.classification.architectures.attention import AttentionalFlatten, BlockSizes, CoAttentionLayer
from vqa_models.classification.batch import ClassifierBatch
from vqa_models.classification.classifier import Classifier, Output, Shapes
from vqa_models.classification.config import ClassifierConfig


@dataclass(frozen=True)
class McanConfig(ClassifierConfig):
    """MCAN's sizes and dropout rates.

    Attributes:
        layers: The number of encoder layers, and of decoder layers.
        feed_forward: The hidden width of each layer's feed-forward network.
        flatten_hidden: The hidden width of the attention pooling.
        flatten_width: Its output width, which is that of the fused vector.
    """

    epochs: int = 14
    learning_rate: float = 1.5e-3
    width: int = 192
    heads: int = 4
    layers: int = 1
    feed_forward: int = 384
    lstm_width: int = 192
    flatten_hidden: int = 64
    flatten_width: int = 384
    dropout: float = 0.1
    attention_dropout: float = 0.0
    word_dropout: float = 0.45
    classifier_dropout: float = 0.4


_PAPER = McanConfig(
    width=1024,
    heads=8,
    layers=6,
    feed_forward=4096,
    lstm_width=2048,
    flatten_hidden=512,
    flatten_width=2048,
    attention_dropout=0.1,
    word_dropout=0.0,
    classifier_dropout=0.0,
    answers=2255,
    regions=100,
    learning_rate=5e-5,
    betas=(0.9, 0.98),
    rate_steps=((0, 0.25), (1, 0.5), (2, 0.75), (3, 1.0), (10, 0.2), (12, 0.04)),
    loss="bce",
    batch_size=64,
    epochs=13,
).as_published()


class LstmEncoder(nn.Module):
    """An LSTM over word vectors, projected to the co-attention's width."""

    def __init__(self, config: McanConfig, word_width: int) -> None:
        super().__init__()
        self.dropout = Dropout(config.word_dropout)
        self.lstm = Lstm(word_width, config.lstm_width, batch_first=True)
        self.output = nn.Linear(config.lstm_width, config.width)

    def forward(self, embedded: Tensor) -> Tensor:
        """Map word vectors [B, T, word_width] to states [B, T, D]."""
        states, _ = self.lstm(self.dropout(embedded))
        return self.output(states)


class EncoderDecoder(nn.Module):
    """An encoder over the question and, with `has_decoder`, a decoder over a second input that the question guides."""

    def __init__(self, config: McanConfig, has_decoder: bool = True) -> None:
        super().__init__()
        sizes = BlockSizes(config.width, config.heads, config.feed_forward, config.dropout, config.attention_dropout)
        decoder_layers = config.layers if has_decoder else 0
        self.encoder = nn.ModuleList(CoAttentionLayer(sizes, guided=False) for _ in range(config.layers))
        self.decoder = nn.ModuleList(CoAttentionLayer(sizes, guided=True) for _ in range(decoder_layers))
        self.flattens = nn.ModuleList(
            AttentionalFlatten(config.width, config.flatten_hidden, config.flatten_width, config.dropout)
            for _ in range(2 if has_decoder else 1)
        )

    def forward(
        self, question: Tensor, word_mask: Tensor, context: Tensor | None = None, context_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Fuse the question [B, T, D] with its context [B, N, D], which is the regions or the captions.

        Returns:
            The sum of their pooled vectors [B, flatten_width], and the pooling weights [B, T] and [B, N].
        """
        for layer in self.encoder:
            question = layer(question, word_mask)
        pooled_question, word_weights = self.flattens[0](question, word_mask)
        if context is None:
            return pooled_question, word_weights, None
        for layer in self.decoder:
            context = layer(context, context_mask, question, word_mask)
        pooled_context, context_weights = self.flattens[1](context, context_mask)
        return pooled_question + pooled_context, word_weights, context_weights


class Mcan(Classifier):
    """MCAN (Yu, Yu, Cui, Tao and Tian 2019), at the size that Wang, Zhu, Xu et al. 2022 use as their baseline.

    Departures. LayerNorm is torch's, which divides by the biased deviation. The loss is a mean over the
    batch, not a sum, to which Adam is indifferent. A region also carries its label and box. ArticleNet's
    memories are read with the fused vector as the key, and join it before the classifier.
    """

    PRESETS: ClassVar = {"small": McanConfig(), "paper": _PAPER}

    def __init__(self, config: McanConfig, shapes: Shapes, question_width: int | None = None) -> None:
        super().__init__(config, shapes, memory_key_width=config.flatten_width)
        self.question = LstmEncoder(config, question_width or shapes.word_width)
        self.image = nn.Sequential(Dropout(config.word_dropout), nn.Linear(shapes.region_width, config.width))
        self.stack = EncoderDecoder(config)
        self.norm = nn.LayerNorm(config.flatten_width)
        self.dropout = Dropout(config.classifier_dropout)
        self.head = AnswerHead(config.flatten_width + self.recalled_width, shapes, config.read_answers)

    def forward(self, batch: ClassifierBatch) -> Output:
        """Return the answers' logits, and the attention over regions, memories and words."""
        word_mask = batch["tokens"] != 0
        question = self.question(self.embed_question(batch))  # [B, T, D]
        regions = self.image(self.regions(batch))  # [B, R, D]
        fused, word_weights, region_weights = self.stack(question, word_mask, regions, batch["region_mask"])
        fused = self.norm(self.add_knowledge(fused, batch))  # [B, flatten_width]
        joint, memory_weights = self.with_memories(self.dropout(fused), fused, batch)
        logits = self.head(joint, batch, self.words)  # [B, A]
        return Output(logits, region_weights, memory_weights, word_weights)

    def embed_question(self, batch: ClassifierBatch) -> Tensor:
        """Return the word vectors [B, T, width] that guide attention over the image."""
        return self.words(batch["tokens"])

    def add_knowledge(self, fused: Tensor, batch: ClassifierBatch) -> Tensor:
        """Add a subclass's other inputs to the fused vector. Plain MCAN has none."""
        return fused


class McanKc(Mcan):
    """MCAN with a second stack, which reads the question and captions as graph vectors (Wang, Zhu, Xu et al. 2022).

    Departures, beyond MCAN's. Guided attention takes its queries from the guided input, as in MCAN: the
    paper's equation contradicts its own shapes. The graph vectors are ours, not a GCN's. Labels and
    answers are read through the graph's table too. Without word vectors, the first stack's table starts random.
    """

    PRESETS: ClassVar = {
        "small": McanConfig(captions="stored", caption_count=2),
        "paper": replace(_PAPER, captions="stored", caption_count=2, word_width=1024),
    }
    HAS_TEXT_VIEW = True

    def __init__(self, config: McanConfig, shapes: Shapes) -> None:
        super().__init__(config, shapes, question_width=shapes.text_width)
        self.text_words = WordTable(shapes.words, shapes.text_width, view="text")
        self.graph_question = LstmEncoder(config, shapes.word_width)
        self.captions = LstmEncoder(config, shapes.word_width) if config.captions != "none" else None
        self.knowledge_stack = EncoderDecoder(config, has_decoder=self.captions is not None)

    def embed_question(self, batch: ClassifierBatch) -> Tensor:
        """Return the question's plain word vectors; the graph's go to the second stack."""
        return self.text_words(batch["tokens"])

    def add_knowledge(self, fused: Tensor, batch: ClassifierBatch) -> Tensor:
        """Add the second stack's output to the fused vector [B, flatten_width]."""
        question = self.graph_question(self.words(batch["tokens"]))  # [B, T, D]
        captions = None
        caption_mask = None
        if self.captions:
            captions = self.captions(self.words(batch["caption_tokens"]))  # [B, caption tokens, D]
            caption_mask = batch["caption_tokens"] != 0
        knowledge, _, _ = self.knowledge_stack(question, batch["tokens"] != 0, captions, caption_mask)
        return fused + knowledge
