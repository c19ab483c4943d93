"""ArticleNet's losses and optimizer, as a task for `fit`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from articlenet.config import ArticleNetConfig
from articlenet.model import ArticleNet
from kbtools.training.optim import adamw
from kbtools.training.runtime import Runtime
from kbtools.training.task import Batch, Optimizer, Task

WORD_LOSS_WEIGHT = 20  # few words are answers, so their mean loss is small beside the predicted vector's


class ArticleNetTask(Task):
    """The sum of the word, sentence, title and article losses, and with `matching` the predicted vector's.

    Args:
        model: The network.
        config: Gives the optimizer's settings.
        answer_words: The sorted ids of the words in the training answers.
        validate: Returns the held-out metrics, if there are held-out questions.
    """

    answer_words: Tensor

    def __init__(
        self,
        model: ArticleNet,
        config: ArticleNetConfig,
        answer_words: np.ndarray,
        validate: Callable[[], dict[str, float]] | None = None,
    ) -> None:
        super().__init__()
        self.model = model
        self.config = config
        self.validate = validate
        self.register_buffer("answer_words", torch.tensor(answer_words), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the total loss and its parts."""
        output = self.model(batch)
        is_title = batch["is_title"].float()
        row_losses = binary_cross_entropy_with_logits(output.row_logits, batch["row_labels"], reduction="none")
        losses = {
            "word": binary_cross_entropy_with_logits(output.word_logits, batch["word_labels"]),
            "sentence": (row_losses * (1 - is_title)).sum() / (1 - is_title).sum(),
            "title": (row_losses * is_title).sum() / is_title.sum(),
            "article": binary_cross_entropy_with_logits(output.article_logits, batch["article_labels"]),
        }
        if output.answer_vectors is not None:
            losses["word"] = losses["word"] * WORD_LOSS_WEIGHT
            # Every question teaches what its answer looks like, even one whose sentences lack it.
            logits = (output.answer_vectors @ self.model.words.weight.index_select(0, self.answer_words).T).float()
            log_probs = logits.log_softmax(1).gather(1, batch["answer_classes"])
            losses["expectation"] = -(log_probs * batch["answer_weights"]).sum(1).mean()
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def optimizers(self) -> list[Optimizer]:
        """Create AdamW over every parameter."""
        return [adamw(self, self.config.learning_rate, self.config.weight_decay)]

    def evaluate(self, runtime: Runtime) -> dict[str, float]:
        """Return the held-out metrics, if any."""
        return self.validate() if self.validate else {}
