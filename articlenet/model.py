"""The ArticleNet network, which scores the words, sentences, titles and articles retrieved for a question."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from articlenet.config import ArticleNetConfig
from articlenet.gru import PackedGru
from kbtools.layers.dropout import Dropout
from kbtools.layers.masking import masked_mean
from kbtools.layers.recurrent import Gru
from kbtools.layers.regions import region_vectors, region_width
from kbtools.layers.words import WordTable
from kbtools.training.task import Batch

MATCH_FEATURES = 2  # whether a word is in the question, and in the image's labels
RETRIEVAL_FEATURES = 2  # the retriever's score and rank
POOLED_WORD_FEATURES = 2  # the sum and the maximum of a row's word probabilities


class ArticleNetOutput(NamedTuple):
    """The network's output, in the batch's packed order. A row is a title or a sentence."""

    word_logits: Tensor  # [tokens]
    row_logits: Tensor  # [rows]
    article_logits: Tensor  # [articles]
    row_states: Tensor  # [rows, H]: the GRU's last
    answer_vectors: Tensor | None  # [B, D]: the predicted word vector of the answer, with `matching`


class ArticleNet(nn.Module):
    """ArticleNet (Marino et al. 2019): one GRU over titles and sentences, conditioned on the question and image.

    Departures. Words start from the graph embeddings, not GloVe. The question goes through a GRU, not
    skip-thought, and the image is the mean of its regions. With `matching` (the small preset):
    - the GRU also sees whether each word occurs in the question or the labels, and how the retriever
      ranked the row;
    - a word's logit gains its dot product with a vector predicted from the question and image;
    - title and sentence heads also see their best words' logits;
    - hidden layers have no BatchNorm, since training batches over-sample answers.

    Args:
        config: The widths, the dropout and `matching`.
        words: The size of the trained vocabulary, with the padding.
        word_width: The width of word vectors.
        pixel_width: The width of the regions' pixel vectors, or 0 if they have none.
    """

    def __init__(self, config: ArticleNetConfig, words: int, word_width: int, pixel_width: int) -> None:
        super().__init__()
        self.matching = config.matching
        width = config.width
        context_width = config.context_width
        self.words = WordTable(words, word_width)
        self.dropout = Dropout(config.dropout)
        self.question_gru = Gru(word_width, context_width, batch_first=True)
        self.question = self._hidden_layer(context_width, context_width)
        self.image = self._hidden_layer(region_width(word_width, pixel_width), context_width)
        self.context = self._hidden_layer(2 * context_width, context_width)
        # The GRU reads the sum of these two, which is a linear map of their inputs' concatenation.
        self.word_input = nn.Linear(word_width, width)
        self.context_input = nn.Linear(context_width, width)
        self.gru = PackedGru(width, width)
        self.word_head = self._scoring_head(width, width)
        self.article_head = self._scoring_head(2 * width, width)
        row_width = width + POOLED_WORD_FEATURES if config.matching else width
        self.row_head = nn.Sequential(self._hidden_layer(row_width, width), nn.Linear(width, 2))
        if config.matching:
            self.match_input = nn.Linear(MATCH_FEATURES, width)
            self.retrieval_input = nn.Linear(RETRIEVAL_FEATURES, width)
            self.expectation = nn.Linear(context_width, word_width)
            self.affinity_weight = nn.Parameter(torch.tensor(0.5))

    def forward(self, batch: Batch) -> ArticleNetOutput:
        """Score a batch made by `RetrievedArticles.batch`."""
        context = self._encode_context(batch)  # [B, C]
        word_vectors = self.words(batch["words"])  # [W, D]
        question_inputs = self.context_input(context)
        word_inputs = self.word_input(word_vectors)
        answer_vectors = affinities = None
        if self.matching:
            word_inputs = word_inputs + self.match_input(batch["word_matches"].float())
            answer_vectors = self.expectation(context)
            affinities = (answer_vectors @ word_vectors.T).float()  # [B, W]
        # Every batch has new numbers of rows and tokens, and on a CPU bf16 would compile a kernel for each.
        with torch.autocast("cpu", enabled=False):
            scores = self._read_rows(batch, question_inputs.float(), word_inputs.float(), affinities)
        return ArticleNetOutput(*scores, answer_vectors)

    def _read_rows(
        self, batch: Batch, question_inputs: Tensor, word_inputs: Tensor, affinities: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run the GRU and the heads. Return the logits of words, rows and articles, and the rows' last states."""
        token_row = batch["token_row"]
        token_word = batch["token_word"]
        # index_select throughout, since the gradient of plain indexing is summed in no fixed order.
        row_inputs = question_inputs.index_select(0, batch["row_question"])
        if self.matching:
            row_inputs = row_inputs + self.retrieval_input(batch["row_retrieval"])
        steps = batch["host_rows_per_step"]
        token_states = self.gru.forward_packed(word_inputs, token_word, row_inputs, token_row, steps)  # [tokens, H]
        word_logits = self.word_head(token_states).float()
        row_states = token_states.index_select(0, batch["row_last_token"])
        row_features = row_states
        if affinities is not None:
            token_question = batch["row_question"][token_row]
            token_affinity = affinities.flatten().index_select(0, token_question * len(word_inputs) + token_word)
            word_logits = word_logits + self.affinity_weight * token_affinity
            row_features = torch.cat([row_states, _pool_word_scores(word_logits, token_row, len(row_states))], 1)
        title_logits, sentence_logits = self.row_head(row_features).float().unbind(1)
        row_logits = torch.where(batch["is_title"], title_logits, sentence_logits)
        return word_logits, row_logits, self._score_articles(row_states, batch), row_states

    def _hidden_layer(self, in_width: int, out_width: int) -> nn.Sequential:
        norm = nn.Identity() if self.matching else nn.BatchNorm1d(out_width)
        return nn.Sequential(nn.Linear(in_width, out_width), norm, nn.ReLU())

    def _scoring_head(self, in_width: int, hidden_width: int) -> nn.Sequential:
        return nn.Sequential(self._hidden_layer(in_width, hidden_width), nn.Linear(hidden_width, 1), nn.Flatten(0))

    def _encode_context(self, batch: Batch) -> Tensor:
        """Fuse each question with its image -> [B, C]."""
        mask = batch["tokens"] != 0
        states, _ = self.question_gru(self.dropout(self.words(batch["tokens"])))
        # Max pooling. States are above -1, so padding never wins.
        question = (states + 1).masked_fill(~mask[..., None], 0).amax(1) - 1
        image = masked_mean(region_vectors(batch, self.words), batch["region_mask"])
        fused = torch.cat([self.question(self.dropout(question)), self.image(self.dropout(image))], 1)
        return self.dropout(self.context(self.dropout(fused)))

    def _score_articles(self, row_states: Tensor, batch: Batch) -> Tensor:
        """Score each article from its title's state and the mean of its sentences' -> [articles]."""
        titles = row_states.index_select(0, batch["title_row"]).float()
        is_sentence = (~batch["is_title"]).float()
        sums = torch.zeros_like(titles).index_add(0, batch["row_article"], row_states * is_sentence[:, None])
        counts = titles.new_zeros(len(titles)).index_add(0, batch["row_article"], is_sentence)
        return self.article_head(torch.cat([titles, sums / counts[:, None]], 1)).float()


def _pool_word_scores(word_logits: Tensor, token_row: Tensor, rows: int) -> Tensor:
    """Return the scaled logs of the sum and the maximum of each row's word probabilities, [rows, 2]."""
    probs = word_logits.sigmoid()
    sums = word_logits.new_zeros(rows).index_add(0, token_row, probs)
    maxima = word_logits.new_zeros(rows).scatter_reduce(0, token_row, probs, "amax")
    return (torch.stack([sums, maxima], 1) + 1e-4).log() / 2 + 1
