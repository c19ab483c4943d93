"""A program's steps, each drawn on the picture."""

import io
from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageDraw, ImageEnhance, ImageFont

COLUMNS, CAPTION_HEIGHT = 3, 30
MARK = "#ffd400"


def draw_steps(picture: Image.Image, evidence: Mapping[str, Any]) -> bytes:
    """A PNG with one panel for each step, in which the objects that it selected are lit and boxed."""
    steps, font = evidence["steps"], ImageFont.load_default(17)
    width, height = picture.width, picture.height + CAPTION_HEIGHT
    sheet = Image.new("RGB", (width * min(COLUMNS, len(steps)), height * -(-len(steps) // COLUMNS)), "white")
    for number, step in enumerate(steps):
        panel = ImageEnhance.Brightness(picture).enhance(0.45 if step["answer"] is None else 1)
        boxes = {
            at: [round(max(picture.size) * side) for side in evidence["objects"][at]["box"]] for at in step["objects"]
        }
        for left, top, right, bottom in boxes.values():
            panel.paste(picture.crop((left, top, right, bottom)), (left, top))
        pen = ImageDraw.Draw(panel)
        for at, box in boxes.items():
            pen.rectangle(box, outline=MARK, width=2)
            pen.text((box[0] + 4, box[1] + 2), str(at), MARK, font)
        x, y = width * (number % COLUMNS), height * (number // COLUMNS)
        sheet.paste(panel, (x, y + CAPTION_HEIGHT))
        caption = f"{number + 1}. {step['step']}" + ("" if step["answer"] is None else f" = {step['answer']}")
        ImageDraw.Draw(sheet).text((x + 6, y + 5), caption, "black", font)
    png = io.BytesIO()
    sheet.save(png, "PNG")
    return png.getvalue()
