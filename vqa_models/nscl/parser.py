"""The semantic parser: a sequence-to-tree model that can only write what the grammar allows.

Axes: Q questions, K programs for each, L tokens, S placeholders (slots), T steps, O operations, D width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from kbtools.datasets.programs import TWO_INPUTS, Operation
from kbtools.layers.dropout import Dropout
from kbtools.layers.recurrent import Gru
from vqa_models.nscl.config import NsclConfig
from vqa_models.nscl.executor import lookup
from vqa_models.nscl.grammar import ARGUMENT_KIND, FINAL_STATE, NO_STATE, grammar
from vqa_models.nscl.questions import MAX_TOKENS, QuestionBatch
from vqa_models.nscl.vocabulary import SlotKind

MASKED = -1e4  # the log probability of what the grammar forbids; -inf would give NaN where all is forbidden


class EncodedQuestions(NamedTuple):
    """The encoder's output."""

    summary: Tensor  # [Q, D]
    slot_states: Tensor  # [Q, S, D]
    slot_kinds: Tensor  # [Q, S], padded with SlotKind.NONE
    start_states: Tensor  # [Q]: states of the grammar


class Parses(NamedTuple):
    """K programs for each question."""

    operations: Tensor  # [Q, K, T]
    slots: Tensor  # [Q, K, T]: the placeholder that is each step's argument
    log_probs: Tensor  # [Q, K]; MASKED or less where a question has fewer than K programs


class _DecoderState(NamedTuple):
    """Programs that are partly written."""

    grammar_state: Tensor  # [Q, K]
    hidden: Tensor  # [Q, K, D]: describes the input to fill next
    stack: Tensor  # [Q, K, depth, D]: the hidden states of the second inputs still to fill, top first
    unused_slots: Tensor  # [Q, K, S], boolean
    last_slot: Tensor  # [Q, K]


def is_possible(log_probs: Tensor) -> Tensor:
    """Return True where a log probability has no MASKED term in it."""
    return log_probs > MASKED / 2


class Parser(nn.Module):
    """A bidirectional GRU encoder, and a decoder that writes a program's tree in prefix order.

    The paper leaves the decoders' details open. Ours know where in the question they are: a child's state is made
    from its parent's placeholder too, and the placeholder that comes next in the question is favoured at first.
    """

    transitions: Tensor
    argument_kinds: Tensor
    is_binary: Tensor

    def __init__(self, config: NsclConfig, num_words: int) -> None:
        super().__init__()
        width = config.parser_width
        self.words = nn.Embedding(num_words, config.word_width, padding_idx=0)
        self.positions = nn.Embedding(MAX_TOKENS, config.position_width)
        self.dropout = Dropout(config.parser_dropout)
        input_width = config.word_width + config.position_width
        self.encoder = Gru(input_width, width // 2, batch_first=True, bidirectional=True)
        # The paper's OpDecoder.
        self.choose_operation = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, len(Operation)))
        # Its ConceptDecoder: a pointer over the placeholders, with a learned penalty on distance.
        self.point = nn.Linear(width, width)
        self.nearness = nn.Parameter(torch.tensor(1.5))
        # Its two OEncoders, which give the hidden states of an operation's inputs.
        self.operations = nn.Embedding(len(Operation), width)
        self.first_input = nn.GRUCell(width, width)
        self.second_input = nn.GRUCell(width, width)

        argument_kinds = [ARGUMENT_KIND[operation] for operation in Operation]
        is_binary = [operation in TWO_INPUTS for operation in Operation]
        self.register_buffer("transitions", torch.tensor(grammar().transitions), persistent=False)
        self.register_buffer("argument_kinds", torch.tensor(argument_kinds), persistent=False)
        self.register_buffer("is_binary", torch.tensor(is_binary), persistent=False)

    def encode(self, batch: QuestionBatch) -> EncodedQuestions:
        """Encode the questions, and pick out the states at their placeholders."""
        tokens = batch["tokens"]  # [Q, L]
        positions = self.positions.weight[: tokens.shape[1]].expand(len(tokens), -1, -1)
        inputs = self.dropout(torch.cat([self.words(tokens), positions], 2))
        packed = pack_padded_sequence(inputs, batch["host_lengths"], batch_first=True, enforce_sorted=False)
        packed, final_states = self.encoder(packed)  # final_states [2, Q, D / 2]
        states, _ = pad_packed_sequence(packed, batch_first=True)  # [Q, L, D]
        slot_states = states.take_along_dim(batch["slot_positions"][..., None], 1)  # [Q, S, D]
        summary = torch.cat(final_states.unbind(), 1)  # [Q, D]
        return EncodedQuestions(summary, slot_states, batch["slot_kinds"], batch["start_states"])

    @torch.no_grad()
    def beam_search(
        self, questions: EncodedQuestions, beam_size: int, root_mask: Tensor | None = None, noise: float = 0
    ) -> Parses:
        """Find each question's likeliest programs; all of them, if they fit the beam.

        Args:
            questions: The encoder's output.
            beam_size: The most programs for a question.
            root_mask: [Q, O], True for the operations that may give the answer.
            noise: The scale of Gumbel noise on the ranking. With none, programs come best first.
        """
        num_slots = questions.slot_kinds.shape[1]
        num_actions = len(Operation) * num_slots  # an action is operation * S + slot
        state = self._initial_state(questions, 1)
        log_probs = state.hidden.new_zeros(state.grammar_state.shape)  # [Q, K]
        actions = state.grammar_state.new_zeros(*log_probs.shape, 0)  # [Q, K, steps so far]
        while (state.grammar_state != FINAL_STATE).any():
            scores = log_probs[..., None, None] + self._action_log_probs(questions, state)  # [Q, K, O, S]
            if root_mask is not None and actions.shape[2] == 0:
                scores = scores.masked_fill(~root_mask[:, None, :, None], MASKED)
            log_probs, best = _prune(scores.flatten(1), beam_size, noise)
            parents = best // num_actions
            action = best % num_actions
            actions = torch.cat([_gather(actions, parents), action[..., None]], 2)
            state = _DecoderState(*(_gather(field, parents) for field in state))
            state = self._step(questions, state, action // num_slots, action % num_slots)
            state = state._replace(grammar_state=state.grammar_state.where(is_possible(log_probs), FINAL_STATE))
        actions = actions * is_possible(log_probs)[..., None]
        return Parses(actions // num_slots, actions % num_slots, log_probs)

    def log_prob(self, questions: EncodedQuestions, operations: Tensor, slots: Tensor) -> Tensor:
        """Score given programs by teacher forcing: operations and slots [Q, K, T] -> log probabilities [Q, K]."""
        state = self._initial_state(questions, operations.shape[1])
        step_log_probs = []
        for operation, slot in zip(operations.unbind(2), slots.unbind(2), strict=True):
            action = operation * questions.slot_kinds.shape[1] + slot
            log_probs = self._action_log_probs(questions, state).flatten(2)  # [Q, K, O * S]
            step_log_probs.append(log_probs.gather(2, action[..., None]))
            state = self._step(questions, state, operation, slot)
        return torch.cat(step_log_probs, 2).sum(2)

    def _initial_state(self, questions: EncodedQuestions, num_programs: int) -> _DecoderState:
        num_questions, width = questions.summary.shape
        max_groups = int((questions.slot_kinds == SlotKind.GROUP).sum(1).max())
        state = _DecoderState(
            grammar_state=questions.start_states,
            hidden=questions.summary,
            stack=questions.summary.new_zeros(num_questions, max(1, max_groups - 1), width),
            unused_slots=questions.slot_kinds != SlotKind.NONE,
            last_slot=torch.full_like(questions.start_states, -1),
        )
        return _DecoderState(*(field[:, None].expand(-1, num_programs, *field.shape[1:]) for field in state))

    def _action_log_probs(self, questions: EncodedQuestions, state: _DecoderState) -> Tensor:
        """Return log P(operation, slot) [Q, K, O, S]. An operation with no argument has all its mass at slot 0."""
        device = questions.slot_kinds.device
        num_slots = questions.slot_kinds.shape[1]

        # How far each placeholder lies after the last one used, wrapping round to the question's start.
        slot_counts = (questions.slot_kinds != SlotKind.NONE).sum(1)[:, None, None]
        distances = (torch.arange(num_slots, device=device) - state.last_slot[..., None] - 1) % slot_counts  # [Q, K, S]
        next_slot = distances.masked_fill(~state.unused_slots, num_slots).argmin(2)
        lookahead = _gather(questions.slot_states, next_slot) * state.unused_slots.any(2, keepdim=True)  # [Q, K, D]

        operation_logits = self.choose_operation(torch.cat([state.hidden, lookahead], 2))  # [Q, K, O]
        forbidden = self.transitions[state.grammar_state] == NO_STATE
        operation_log_probs = operation_logits.masked_fill(forbidden, MASKED).log_softmax(2)

        # One softmax for each kind of placeholder; an operation then reads that of its argument's kind.
        slot_logits = self.point(state.hidden) @ questions.slot_states.mT - self.nearness * distances  # [Q, K, S]
        has_kind = questions.slot_kinds[:, None, None] == torch.arange(len(SlotKind), device=device)[:, None]
        allowed = has_kind & state.unused_slots[:, :, None]  # [Q, K, kinds, S]
        allowed[:, :, SlotKind.NONE, 0] = True
        slot_log_probs = torch.where(allowed, slot_logits[:, :, None], MASKED).log_softmax(3)
        return operation_log_probs[..., None] + slot_log_probs.index_select(2, self.argument_kinds)

    def _step(
        self, questions: EncodedQuestions, state: _DecoderState, operation: Tensor, slot: Tensor
    ) -> _DecoderState:
        """Write one action [Q, K], and move on to the next input to fill."""
        has_argument = self.argument_kinds[operation] != SlotKind.NONE
        embedded = self.operations(operation) + _gather(questions.slot_states, slot) * has_argument[..., None]
        hidden = state.hidden.flatten(0, 1)  # [Q * K, D]
        stack = state.stack.flatten(0, 1)  # [Q * K, depth, D]
        first = self.first_input(embedded.flatten(0, 1), hidden)

        # A binary operation pushes its second input. Scene is a leaf, so the input on top is popped and comes next.
        push_rows = self.is_binary[operation].flatten().nonzero()[:, 0]
        pop_rows = (operation == Operation.Scene).flatten().nonzero()[:, 0]
        second = self.second_input(embedded.flatten(0, 1).index_select(0, push_rows), hidden.index_select(0, push_rows))
        before_pop = stack.index_select(0, pop_rows)
        after_push = torch.cat([second[:, None], stack.index_select(0, push_rows)[:, :-1]], 1)
        stack = stack.index_copy(0, torch.cat([push_rows, pop_rows]), torch.cat([after_push, before_pop.roll(-1, 1)]))
        hidden = first.index_copy(0, pop_rows, before_pop[:, 0])

        is_slot = slot[..., None] == torch.arange(state.unused_slots.shape[2], device=slot.device)  # [Q, K, S]
        return _DecoderState(
            grammar_state=self.transitions[state.grammar_state, operation].clamp(min=FINAL_STATE),
            hidden=hidden.unflatten(0, operation.shape),
            stack=stack.unflatten(0, operation.shape),
            unused_slots=state.unused_slots & ~(has_argument[..., None] & is_slot),
            last_slot=torch.where(has_argument, slot, state.last_slot),
        )


def _prune(scores: Tensor, beam_size: int, noise: float) -> tuple[Tensor, Tensor]:
    """Choose the next beam from scores [Q, candidates]. Return its scores and indices, both [Q, K]."""
    size = min(beam_size, max(1, int(is_possible(scores).sum(1).max())))
    if not noise:
        return scores.topk(size)
    # Gumbel top-k samples without replacement, here from a shortlist.
    scores, indices = scores.topk(min(4 * size, scores.shape[1]))
    gumbel = -torch.empty_like(scores).exponential_().clamp(min=1e-9).log()
    sampled = (scores + noise * gumbel).topk(size).indices
    return scores.gather(1, sampled), indices.gather(1, sampled)


def _gather(values: Tensor, indices: Tensor) -> Tensor:
    """Index each question's own values: values [Q, N, ...], indices [Q, K] -> [Q, K, ...]."""
    return lookup(values, torch.arange(len(values), device=indices.device)[:, None], indices)
