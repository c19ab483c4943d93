"""A GRU over packed rows of words, whose input at each step is a word's vector plus its row's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from kbtools.layers.recurrent import Gru


class PackedGru(Gru):
    """A one-layer GRU that on a CPU projects each distinct word and each row once, where torch projects each token."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def forward_packed(
        self, words: Tensor, token_word: Tensor, rows: Tensor, token_row: Tensor, batch_sizes: Tensor
    ) -> Tensor:
        """Run over the inputs `words[token_word] + rows[token_row]` -> states [tokens, H].

        Args:
            words: [distinct words, D].
            token_word: [tokens], in the order of a `PackedSequence`.
            rows: [rows, D], from the longest row down.
            token_row: [tokens].
            batch_sizes: The number of rows at each step, on the CPU.
        """
        if not words.is_cpu:
            inputs = words.index_select(0, token_word) + rows.index_select(0, token_row)
            return self(PackedSequence(inputs, batch_sizes))[0].data
        word_gates = functional.linear(words, self.weight_ih_l0)
        row_gates = functional.linear(rows, self.weight_ih_l0, self.bias_ih_l0)
        steps = token_word.split(batch_sizes.tolist())
        return _Recurrence.apply(word_gates, row_gates, self.weight_hh_l0, self.bias_hh_l0, steps)


class _Recurrence(torch.autograd.Function):
    """The GRU's equations, in place and one step at a time. Autograd would build tensors of [tokens, 3H].

    The gates are laid out as torch's are: reset, update, new. `steps` holds each step's word indices.
    """

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(
        ctx: Any, word_gates: Tensor, row_gates: Tensor, weight: Tensor, bias: Tensor, steps: tuple[Tensor, ...]
    ) -> Tensor:
        width = weight.shape[1]
        sizes = [len(words) for words in steps]
        states = weight.new_empty(sum(sizes), width)
        state = weight.new_zeros(sizes[0], width)
        activations: list[Tensor] = []
        for words, next_state in zip(steps, states.split(sizes), strict=True):
            state = state[: len(words)]
            gates = word_gates.index_select(0, words).add_(row_gates[: len(words)])
            state_gates = functional.linear(state, weight, bias)
            state_new = state_gates[:, 2 * width :]
            gates[:, : 2 * width].add_(state_gates[:, : 2 * width]).sigmoid_()
            reset, update, new = gates.chunk(3, 1)
            # This is tanh. torch's own takes nine times as long as a sigmoid on an AMD processor.
            new.addcmul_(reset, state_new).mul_(2).sigmoid_().mul_(2).sub_(1)
            if any(ctx.needs_input_grad):
                activations += gates, state_new
            state = torch.lerp(new, state, update, out=next_state)
        ctx.steps = steps
        ctx.save_for_backward(word_gates, row_gates, weight, bias, states, *activations)
        return states

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx: Any, states_grad: Tensor) -> tuple[Tensor | None, ...]:
        word_gates, row_gates, weight, bias, states, *activations = ctx.saved_tensors
        word_grad, row_grad, weight_grad, bias_grad = map(torch.zeros_like, (word_gates, row_gates, weight, bias))
        sizes = [len(words) for words in ctx.steps]
        states_before = [states.new_zeros(sizes[0], states.shape[1]), *states.split(sizes)]
        carried = torch.zeros_like(states_before[0])  # each row's gradient from the later steps
        for step, step_grad in reversed(list(enumerate(states_grad.split(sizes)))):
            words = ctx.steps[step]
            state = states_before[step][: len(words)]
            gates, state_new = activations[2 * step : 2 * step + 2]
            reset, update, new = gates.chunk(3, 1)
            gates_grad = torch.empty_like(gates)  # before the sigmoids and the tanh
            reset_grad, update_grad, new_grad = gates_grad.chunk(3, 1)
            state_grad = carried[: len(words)].add_(step_grad)
            through_new = torch.addcmul(state_grad, state_grad, update, value=-1)
            torch.addcmul(through_new, through_new * new, new, value=-1, out=new_grad)
            torch.mul((state - new).mul_(update), through_new, out=update_grad)
            through_reset = (new_grad * reset).mul_(state_new)
            torch.addcmul(through_reset, through_reset, reset, value=-1, out=reset_grad)
            word_grad.index_add_(0, words, gates_grad)
            row_grad[: len(words)] += gates_grad

            new_grad.mul_(reset)  # which makes `gates_grad` the gradient of the state's gates
            state_grad.mul_(update).addmm_(gates_grad, weight)
            weight_grad.addmm_(gates_grad.T, state)
            bias_grad += gates_grad.sum(0)
        return word_grad, row_grad, weight_grad, bias_grad, None
