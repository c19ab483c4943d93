"""Find a prompt's likeliest replies, and score given ones.

`TreeDecoder` runs a photo once for all prompts. `GenerateDecoder` serves the architectures that do not allow that.
"""

import copy
import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import DynamicCache, DynamicLayer
from transformers.modeling_outputs import BaseModelOutputWithPooling

Tokens = tuple[int, ...]
Node = tuple[int, Tokens]  # a prompt's index, and a reply to it or the start of one

MAX_ANSWER_TOKENS = 12
MIN_BEAM_RATIO = 5e-3  # a beam this much less likely than the best is dropped
SCORE_BATCH_SIZE = 64
GPU_SCORE_BATCH_SIZE = 256
# Without cuDNN's, which builds a plan for each new shape. Here nearly every pass has one.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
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

    @property
    def stops(self) -> list[int]:
        """Every token that can end a reply."""
        return [*self.end, self.full_stop]

    def endings(self, reply: Tokens) -> list[int]:
        """Return the tokens that would end a reply. The full stops of "3.5" and "St. Louis" do not."""
        return self.stops if _WHOLE_WORD.search(self.decode(reply)) else self.end


def accepts_image_features(model: Any) -> bool:
    """Return whether a model's forward pass takes its image encoder's output in place of pixels."""
    return "mm_encoder_outputs" in inspect.signature(model.forward).parameters


def supports_tree_decoding(model: Any) -> bool:
    """Return whether a model is a decoder whose layers all attend to every earlier token, under any given mask."""
    if model.config.is_encoder_decoder or not accepts_image_features(model):
        return False
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)


def is_on_gpu(model: Any) -> bool:
    """Return whether a pass of the model costs little more for many tokens, and reading its results means a wait."""
    return model.device.type != "cpu"


class PhotoPrefix:
    """The keys and values of the start of a prompt, up to the end of its photo. All questions about it share them.

    The first `TreeDecoder` to need them computes them.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self.inputs = inputs
        self.layers: list[tuple[Tensor, Tensor]] = []
        self.length = 0
        self.next_position = 0

    def batch_key(self) -> Hashable:
        """Return a key that is equal for prefixes that can be stacked: equally long, with only tokens for a photo."""
        is_plain = set(self.inputs) == {"input_ids", "attention_mask", "mm_encoder_outputs"}
        if is_plain and set(self.inputs["mm_encoder_outputs"]["image"]) == {"pooler_output"}:
            return self.inputs["input_ids"].shape
        return self


def _run_prefixes(model: Any, photos: Sequence[PhotoPrefix]) -> None:
    """Compute the keys and values of the photos that have none: on a GPU, in as few passes as possible."""
    batches: dict[Hashable, list[PhotoPrefix]] = defaultdict(list)
    for photo in photos:
        if not photo.layers:
            batches[photo.batch_key() if is_on_gpu(model) else photo].append(photo)
    for batch in batches.values():
        inputs = batch[0].inputs if len(batch) == 1 else _stack([photo.inputs for photo in batch])
        cache: Any = DynamicCache(config=model.config)
        with sdpa_kernel(ATTENTION_KERNELS):
            model(**inputs, cache=cache, use_cache=True, logits_to_keep=1)
        # With multimodal RoPE, as in Qwen2-VL, a photo takes fewer positions than it has tokens.
        rope_deltas = getattr(model.base_model, "rope_deltas", None)
        for row, photo in enumerate(batch):
            photo.layers = [(layer.keys[row, None], layer.values[row, None]) for layer in cache.layers]
            photo.length = cache.get_seq_length()
            photo.next_position = photo.length + (0 if rope_deltas is None else int(rope_deltas[row]))
            photo.inputs = {}


def _stack(inputs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Make one batch of the inputs of prefixes that have the same `batch_key`."""
    image_tokens = [tokens for each in inputs for tokens in each["mm_encoder_outputs"]["image"].pooler_output]
    text = {name: torch.cat([each[name] for each in inputs]) for name in ("input_ids", "attention_mask")}
    return text | {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=image_tokens)}}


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
        photos = list(dict.fromkeys(photo for photo, _ in prompts))
        _run_prefixes(model, photos)
        self._next_positions = [photo.next_position + len(tokens) for photo, tokens in prompts]
        self._cache = DynamicCache(config=model.config)
        for index, layers in enumerate(zip(*(photo.layers for photo in photos), strict=True)):
            keys, values = (torch.cat(parts, dim=-2) for parts in zip(*layers, strict=True))
            self._cache.update(keys, values, index)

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
        self._advance(list(searches.values()), self.first_log_probs[list(searches)], beams)
        for _ in range(MAX_ANSWER_TOKENS - 1):
            live = {prompt: search for prompt, search in searches.items() if search.live}
            if not live:
                break
            log_probs = self._extend([(prompt, prefix) for prompt, search in live.items() for prefix in search.live])
            self._advance(list(live.values()), log_probs, beams)
        return [searches[prompt].replies() for prompt in prompts]

    def score(self, replies: Sequence[Node]) -> list[float]:
        """Return the probability of each prompt's reply, followed by a full stop or an end token."""
        probabilities = []
        batch_size = GPU_SCORE_BATCH_SIZE if is_on_gpu(self._model) else SCORE_BATCH_SIZE
        for start in range(0, len(replies), batch_size):
            batch = replies[start : start + batch_size]
            nodes = list(
                dict.fromkeys((prompt, reply[: at + 1]) for prompt, reply in batch for at in range(len(reply)))
            )
            self._rewind()
            # Only the columns that are read leave the device, and all at once.
            tokens = list({*self._special.stops, *(token for _, reply in batch for token in reply)})
            column = {token: at for at, token in enumerate(tokens)}
            stops = [column[token] for token in self._special.stops]
            next_log_probs = dict(zip(nodes, self._extend(nodes)[:, tokens].cpu(), strict=True))
            first_log_probs = self.first_log_probs[:, tokens].cpu()
            for prompt, reply in batch:
                steps = [next_log_probs[prompt, reply[: at + 1]] for at in range(len(reply))]
                columns = [column[token] for token in reply]
                probabilities.append(_reply_probability([first_log_probs[prompt], *steps], columns, stops))
        return probabilities

    def _advance(self, searches: list["_BeamSearch"], log_probs: Tensor, beams: int) -> None:
        """Advance searches by their live replies' log-probabilities [N, V]. A GPU is read once, not for each beam."""
        sizes = [len(search.live) for search in searches]
        shortlists: Sequence[Tensor | None] = [None] * len(searches)
        if is_on_gpu(self._model):
            log_probs, tokens = _shortlist(log_probs, beams, self._special)
            shortlists = tokens.split(sizes)
        for search, rows, shortlist in zip(searches, log_probs.split(sizes), shortlists, strict=True):
            search.advance(rows, shortlist)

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
        mask = torch.zeros(is_visible.shape, dtype=dtype, device=device)
        mask.masked_fill_(~is_visible.to(device), torch.finfo(dtype).min)
        with sdpa_kernel(ATTENTION_KERNELS):
            output = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=torch.tensor([positions], device=device),
                attention_mask=mask[None, None],
                cache=self._cache,
                use_cache=True,
                **options,
            )
        return output.logits[0].float().log_softmax(-1)

    def _rewind(self) -> None:
        """Drop everything but the prompts from the cache."""
        self._cache.crop(self._sees_prompt.shape[1] - self._cache.get_seq_length())
        self._slots.clear()


def _shortlist(log_probs: Tensor, beams: int, special: SpecialTokens) -> tuple[Tensor, Tensor]:
    """Cut log-probabilities [N, V] down to all that a beam search can use: the stops, and the likeliest other tokens.

    Returns:
        The log-probabilities and their tokens, both [N, K] and on the CPU.
    """
    stops = list(dict.fromkeys(special.stops))
    excluded = torch.tensor([*stops, *special.banned], device=log_probs.device)
    others = log_probs.index_fill(1, excluded, -math.inf).topk(min(beams, log_probs.shape[1]))
    stop_tokens = excluded[: len(stops)].expand(len(log_probs), -1)
    values = torch.cat([log_probs.gather(1, stop_tokens), others.values], 1)
    return values.cpu(), torch.cat([stop_tokens, others.indices], 1).cpu()


class _BeamSearch:
    """One prompt's beam search. `live` holds the probabilities of the unfinished replies."""

    def __init__(self, beams: int, special: SpecialTokens) -> None:
        self.live: dict[Tokens, float] = {(): 1.0}
        self._finished: dict[Tokens, float] = {}
        self._floor = 0.0
        self._beams = beams
        self._special = special

    def advance(self, log_probs: Tensor, shortlist: Tensor | None = None) -> None:
        """Add a token to the live replies, given the log-probabilities [live, V] of their next ones.

        With a `shortlist` of tokens [live, K], the log-probabilities are those of these tokens alone.
        """
        prefixes = list(self.live)
        listed = None if shortlist is None else shortlist.tolist()

        def columns(row: int, tokens: list[int]) -> list[int]:
            return tokens if listed is None else [at for at, token in enumerate(listed[row]) if token in tokens]

        probs = log_probs.double().exp() * log_probs.new_tensor(list(self.live.values()), dtype=torch.double)[:, None]
        for row, prefix in enumerate(prefixes):
            endings = self._special.endings(prefix)
            if prefix:
                self._finished[prefix] = probs[row, columns(row, endings)].sum().item()
            probs[row, columns(row, endings + self._special.banned)] = 0
        best = probs.flatten().topk(min(self._beams, probs.numel()))
        self._floor = MIN_BEAM_RATIO * max([*self._finished.values(), best.values[0].item()])
        self.live = {}
        for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
            beam, column = divmod(index, probs.shape[1])
            token = column if listed is None else listed[beam][column]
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
        return _reply_probability(steps, reply, self._special.stops)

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


def _reply_probability(steps: Sequence[Tensor], reply: Sequence[int], stops: list[int]) -> float:
    """Multiply a reply's token probabilities. `steps` has log-probabilities [V] for each token, and for the end."""
    log_probs = [step[token] for step, token in zip(steps, reply, strict=False)]
    log_probs.append(steps[len(reply)][stops].logsumexp(-1))
    return math.exp(torch.stack(log_probs).sum())
