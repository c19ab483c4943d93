"""Find a prompt's likeliest replies, and score given ones.

`TreeDecoder` runs a photo once for all prompts. `GenerateDecoder` serves the architectures that do not allow that.
"""

import copy
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

Tokens = tuple[int, ...]
Node = tuple[int, Tokens]  # a prompt's index, and a reply to it or the start of one

MAX_ANSWER_TOKENS = 12
MIN_BEAM_RATIO = 5e-3  # a beam this much less likely than the best is dropped
SCORE_BATCH_SIZE = 64
_WHOLE_WORD = re.compile(r"(?<![\w.])(?!www$|mrs$)\w*[^\W\d]{3}$", re.IGNORECASE)


@dataclass(frozen=True)
class SpecialTokens:
    """The tokens that end a reply, and those that it may not contain.

    Attributes:
        end: The model's end tokens.
        banned: Its other special tokens.
        full_stop: The token for ".". Ending there saves a decoding step, since the end token nearly always follows.
        decode: Turns tokens into text.
    """

    end: list[int]
    banned: list[int]
    full_stop: int
    decode: Callable[[Tokens], str]

    def endings(self, reply: Tokens) -> list[int]:
        """Return the tokens that would end a reply. The full stops of "3.5" and "St. Louis" do not."""
        return [*self.end, self.full_stop] if _WHOLE_WORD.search(self.decode(reply)) else self.end


def accepts_image_features(model: Any) -> bool:
    """Return whether a model's forward pass takes its image encoder's output in place of pixels."""
    return "mm_encoder_outputs" in inspect.signature(model.forward).parameters


def supports_tree_decoding(model: Any) -> bool:
    """Return whether a model is a decoder whose layers all attend to every earlier token, under any given mask."""
    if model.config.is_encoder_decoder or not accepts_image_features(model):
        return False
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)


class PhotoPrefix:
    """The keys and values of the start of a prompt, up to the end of its photo. All questions about it share them."""

    def __init__(self, model: Any, inputs: Mapping[str, Any]) -> None:
        cache = DynamicCache(config=model.config)
        model(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
        self.layers: list[Any] = cache.layers
        self.length = cache.get_seq_length()
        # With multimodal RoPE, as in Qwen2-VL, a photo takes fewer positions than it has tokens.
        rope_delta = getattr(model.base_model, "rope_deltas", None)
        self.next_position = self.length + (0 if rope_delta is None else int(rope_delta))


class TreeDecoder:
    """Decode many prompts' replies as one sequence, in which a token attends only to its own prompt and reply.

    A prompt's keys and values are computed once and never copied for a beam, and replies that start alike share
    those tokens too. This is the tree attention of SpecInfer (Miao et al. 2024). Prompts are named by their index.

    Args:
        model: One that `supports_tree_decoding`.
        prompts: Each one's photo, and its tokens after that.
        special: The tokens that end a reply.

    Attributes:
        first_log_probs: The log-probabilities of each prompt's first token of reply, [P, V].
    """

    def __init__(self, model: Any, prompts: Sequence[tuple[PhotoPrefix, Tokens]], special: SpecialTokens) -> None:
        self._model = model
        self._special = special
        self._slots: dict[Node, int] = {}  # where each reply prefix's last token is in the cache
        self._next_positions = [photo.next_position + len(tokens) for photo, tokens in prompts]
        photos = list(dict.fromkeys(photo for photo, _ in prompts))
        self._cache = DynamicCache(config=model.config)
        for index, layers in enumerate(zip(*(photo.layers for photo in photos), strict=True)):
            keys = torch.cat([layer.keys for layer in layers], dim=-2)
            self._cache.update(keys, torch.cat([layer.values for layer in layers], dim=-2), index)

        lengths = torch.tensor([len(tokens) for _, tokens in prompts])
        sees_photo = torch.tensor([[photo is each for each in photos] for photo, _ in prompts])
        sees_photo = sees_photo.repeat_interleave(torch.tensor([photo.length for photo in photos]), dim=1)
        sees_text = torch.eye(len(prompts), dtype=torch.bool).repeat_interleave(lengths, dim=1)
        self._sees_prompt = torch.cat([sees_photo, sees_text], dim=1)  # [P, slots]
        self.first_log_probs = self._forward(
            tokens=[token for _, tokens in prompts for token in tokens],
            positions=[photo.next_position + at for photo, tokens in prompts for at in range(len(tokens))],
            is_visible=self._sees_prompt.repeat_interleave(lengths, dim=0).tril(sees_photo.shape[1]),
            logits_to_keep=(lengths.cumsum(0) - 1).to(model.device),
        )

    def search(self, prompts: Sequence[int], beams: int) -> list[dict[Tokens, float]]:
        """Return the probabilities of the replies that a beam search finds. One cut at the length limit counts."""
        self._rewind()
        searches = {prompt: _BeamSearch(beams, self._special) for prompt in prompts}
        for prompt, search in searches.items():
            search.advance(self.first_log_probs[prompt, None])
        for _ in range(MAX_ANSWER_TOKENS - 1):
            live = {prompt: search for prompt, search in searches.items() if search.live}
            if not live:
                break
            log_probs = self._extend([(prompt, prefix) for prompt, search in live.items() for prefix in search.live])
            sizes = [len(search.live) for search in live.values()]
            for search, rows in zip(live.values(), log_probs.split(sizes), strict=True):
                search.advance(rows)
        return [searches[prompt].replies() for prompt in prompts]

    def score(self, replies: Sequence[Node]) -> list[float]:
        """Return the probability of each prompt's reply, followed by a full stop or an end token."""
        probabilities = []
        for start in range(0, len(replies), SCORE_BATCH_SIZE):
            batch = replies[start : start + SCORE_BATCH_SIZE]
            nodes = list(
                dict.fromkeys((prompt, reply[: at + 1]) for prompt, reply in batch for at in range(len(reply)))
            )
            self._rewind()
            next_log_probs = dict(zip(nodes, self._extend(nodes), strict=True))
            for prompt, reply in batch:
                steps = [next_log_probs[prompt, reply[: at + 1]] for at in range(len(reply))]
                probabilities.append(_reply_probability([self.first_log_probs[prompt], *steps], reply, self._special))
        return probabilities

    def _extend(self, nodes: list[Node]) -> Tensor:
        """Run the last token of each reply prefix, whose parent must have come before. Returns [N, V]."""
        for node in nodes:
            self._slots[node] = len(self._slots)
        sees_reply = torch.zeros(len(nodes), len(self._slots), dtype=torch.bool)
        for row, (prompt, prefix) in enumerate(nodes):
            sees_reply[row, [self._slots[prompt, prefix[: at + 1]] for at in range(len(prefix))]] = True
        return self._forward(
            tokens=[prefix[-1] for _, prefix in nodes],
            positions=[self._next_positions[prompt] + len(prefix) - 1 for prompt, prefix in nodes],
            is_visible=torch.cat([self._sees_prompt[[prompt for prompt, _ in nodes]], sees_reply], dim=1),
        )

    def _forward(self, tokens: list[int], positions: list[int], is_visible: Tensor, **options: Tensor) -> Tensor:
        """Append N tokens to the cache, each seeing the slots in `is_visible` [N, S]. Returns log-probabilities."""
        device = self._model.device
        dtype = self._model.dtype
        mask = torch.zeros(is_visible.shape, dtype=dtype).masked_fill(~is_visible, torch.finfo(dtype).min)
        output = self._model(
            input_ids=torch.tensor([tokens], device=device),
            position_ids=torch.tensor([positions], device=device),
            attention_mask=mask[None, None].to(device),
            cache=self._cache,
            use_cache=True,
            **options,
        )
        return output.logits[0].float().log_softmax(-1)

    def _rewind(self) -> None:
        """Drop everything but the prompts from the cache."""
        self._cache.crop(self._sees_prompt.shape[1] - self._cache.get_seq_length())
        self._slots.clear()


class _BeamSearch:
    """One prompt's beam search. `live` holds the probabilities of the unfinished replies."""

    def __init__(self, beams: int, special: SpecialTokens) -> None:
        self.live: dict[Tokens, float] = {(): 1.0}
        self._finished: dict[Tokens, float] = {}
        self._floor = 0.0
        self._beams = beams
        self._special = special

    def advance(self, log_probs: Tensor) -> None:
        """Add a token to the live replies, given the log-probabilities [live, V] of their next ones."""
        prefixes = list(self.live)
        probs = log_probs.double().exp() * log_probs.new_tensor(list(self.live.values()), dtype=torch.double)[:, None]
        for row, prefix in enumerate(prefixes):
            endings = self._special.endings(prefix)
            if prefix:
                self._finished[prefix] = probs[row, endings].sum().item()
            probs[row, endings + self._special.banned] = 0
        best = probs.flatten().topk(min(self._beams, probs.numel()))
        self._floor = MIN_BEAM_RATIO * max([*self._finished.values(), best.values[0].item()])
        self.live = {}
        for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            beam, token = divmod(index, probs.shape[1])
            if probability > self._floor:
                self.live[(*prefixes[beam], token)] = probability

    def replies(self) -> dict[Tokens, float]:
        """Return the likely replies, finished or not."""
        return {reply: each for reply, each in (self._finished | self.live).items() if each > self._floor}


class GenerateDecoder:
    """Decode with `generate`, which suits any architecture but runs the prompt again for each beam and reply.

    It has `TreeDecoder`'s methods, and takes the model's whole inputs for each prompt.
    """

    def __init__(self, model: Any, prompts: Sequence[Mapping[str, Any]], special: SpecialTokens) -> None:
        self._model = model
        self._prompts = prompts
        self._special = special

    @cached_property
    def first_log_probs(self) -> Tensor:
        """The log-probabilities of each prompt's first token of reply, [P, V]."""
        outputs = [self._generate(prompt, num_beams=1, max_new_tokens=1) for prompt in range(len(self._prompts))]
        return torch.cat([output.logits[0] for output in outputs]).float().log_softmax(-1)

    def search(self, prompts: Sequence[int], beams: int) -> list[dict[Tokens, float]]:
        """Return the probabilities of the replies that a beam search finds. One cut at the length limit counts."""
        return [self._search(prompt, beams) for prompt in prompts]

    def score(self, replies: Sequence[Node]) -> list[float]:
        """Return the probability of each prompt's reply, followed by a full stop or an end token."""
        return [self._score(prompt, reply) for prompt, reply in replies]

    def _search(self, prompt: int, beams: int) -> dict[Tokens, float]:
        output = self._generate(
            prompt,
            num_beams=beams,
            num_return_sequences=beams,
            length_penalty=0.0,
            max_new_tokens=MAX_ANSWER_TOKENS,
            begin_suppress_tokens=self._special.end,
            suppress_tokens=self._special.banned or None,
        )
        log_probs = [logits.float().log_softmax(-1) for logits in output.logits]
        steps = self._model.compute_transition_scores(output.sequences, log_probs, output.get("beam_indices"))
        replies: dict[Tokens, float] = {}
        for tokens, token_log_probs in zip(output.sequences[:, -steps.shape[1] :].tolist(), steps, strict=True):
            length = next((at for at, token in enumerate(tokens) if token in self._special.end), len(tokens))
            reply = tuple(tokens[:length])
            replies[reply] = replies.get(reply, 0.0) + math.exp(token_log_probs[: length + 1].sum())
        return replies

    def _score(self, prompt: int, reply: Tokens) -> float:
        forced = iter([*reply, self._special.end[0]])
        output = self._generate(
            prompt, num_beams=1, max_new_tokens=len(reply) + 1, prefix_allowed_tokens_fn=lambda *_: [next(forced)]
        )
        steps = [logits[0].float().log_softmax(-1) for logits in output.logits]
        return _reply_probability(steps, reply, self._special)

    def _generate(self, prompt: int, **options: Any) -> Any:
        # `generate` expands the image features for its beams in place.
        inputs = copy.deepcopy(dict(self._prompts[prompt]))
        return self._model.generate(
            **inputs,
            **options,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=self._special.end,
            return_dict_in_generate=True,
            output_logits=True,
        )


def _reply_probability(steps: Sequence[Tensor], reply: Tokens, special: SpecialTokens) -> float:
    """Multiply a reply's token probabilities. `steps` has log-probabilities [V] for each token, and for the end."""
    log_probs = [step[token] for step, token in zip(steps, reply, strict=False)]
    log_probs.append(steps[len(reply)][[*special.end, special.full_stop]].logsumexp(-1))
    return math.exp(torch.stack(log_probs).sum())
