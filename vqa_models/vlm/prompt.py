"""Write prompts and answers in a model's own chat template."""

import re
from typing import Any

from PIL import Image

from kbtools.errors import BadInput


class ChatTemplate:
    """A processor's chat template, for one photo and one turn. What users write never becomes a special token."""

    def __init__(self, processor: Any, name: str) -> None:
        if not getattr(processor, "chat_template", None):
            raise BadInput(f"The model {name!r} has no chat template for photos. Name an instruction-tuned one.")
        self._processor = processor
        self._tokenizer = processor.tokenizer
        # Some models leave their control tokens, such as <think>, unmarked.
        added_tokens = self._tokenizer.added_tokens_decoder.values()
        controls = [token.content for token in added_tokens if token.special or token.content.startswith("<")]
        self._control_start = re.compile(f"(?={'|'.join(map(re.escape, controls))})(.)", re.DOTALL)
        self._answer_prefix = self._find_answer_prefix()
        self._image_token = str(getattr(processor, "image_token", ""))
        self.has_image_token = bool(self._image_token) and self._image_token in self.render("Is it?")

    def render(self, message: str) -> str:
        """Return the prompt for a user's message about a photo, up to where the answer starts."""
        return self._processor.apply_chat_template([self._user_turn(message)], add_generation_prompt=True)

    def process(self, prompt: str, photo: Image.Image) -> Any:
        """Return the model's inputs for a prompt and its photo."""
        bos_token = self._tokenizer.bos_token
        has_bos = bool(bos_token and prompt.startswith(bos_token))
        return self._processor(text=[prompt], images=[[photo]], add_special_tokens=not has_bos, return_tensors="pt")

    def split_at_photo(self, prompt: str) -> tuple[str, tuple[int, ...]]:
        """Return a prompt's text up to the end of the photo, and its tokens after that. Needs `has_image_token`."""
        before, image_token, after = prompt.rpartition(self._image_token)
        # With the image token in front, a tokenizer adds no space to the first word.
        _, *tokens = self._tokenizer.encode(image_token + after, add_special_tokens=False)
        return before + image_token, tuple(tokens)

    def with_answer(self, prompt: str, answer: str) -> str:
        """Return a prompt followed by an answer, without the end token."""
        return prompt + self._answer_prefix + self._escape(answer)

    def answer_tokens(self, prompt: str, answer: str) -> tuple[int, ...]:
        """Return the tokens with which the model would write `answer` after `prompt`, without the end token."""
        # A word's tokens depend on what precedes it, so the two are tokenized together.
        texts = [prompt, self.with_answer(prompt, answer)]
        prompt_ids, all_ids = self._tokenizer(texts, add_special_tokens=False)["input_ids"]
        if all_ids[: len(prompt_ids)] != prompt_ids:  # a token spans the boundary
            return tuple(self._tokenizer.encode(texts[1].removeprefix(prompt), add_special_tokens=False))
        return tuple(all_ids[len(prompt_ids) :])

    def _escape(self, text: str) -> str:
        """Break up special tokens with a space. Processors search the text for them, whatever the tokenizer does."""
        return self._control_start.sub(r"\1 ", text)

    def _user_turn(self, message: str) -> dict[str, Any]:
        return {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": self._escape(message)}]}

    def _find_answer_prefix(self) -> str:
        """Return the space, if any, that the template puts between the prompt and the answer."""
        reply = {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}
        conversation = self._processor.apply_chat_template([self._user_turn("Is it?"), reply])
        return " " if conversation.startswith(self.render("Is it?") + " ") else ""
