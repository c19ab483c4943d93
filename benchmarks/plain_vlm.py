"""A vision-language model as transformers' documentation uses it: one question at a time, with one tile and 8 beams."""

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from kbtools.runtime.pretrained import from_pretrained
from vqa_models.vlm.decoding import MAX_ANSWER_TOKENS
from vqa_models.vlm.query import Query


class Plain:
    def __init__(self, name: str, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        self.processor = from_pretrained(AutoProcessor, name, do_image_splitting=False)
        self.model = from_pretrained(AutoModelForImageTextToText, name, dtype=dtype).to(device)

    def answer(self, query: Query, max_tokens: int = MAX_ANSWER_TOKENS) -> str:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": query.message}]}
        prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = self.processor(text=[prompt], images=[[query.photo.load()]], return_tensors="pt")
        inputs = inputs.to(self.model.device, self.model.dtype)
        output = self.model.generate(**inputs, num_beams=8, length_penalty=0.0, max_new_tokens=max_tokens)
        return self.processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
