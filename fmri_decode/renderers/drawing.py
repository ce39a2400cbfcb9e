"""Draw the frame that stills and caption cards are shown in."""

import functools
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

SIZE = (448, 448)
HEADINGS = {
    "card": "DECODED",
    "retrieved": "RETRIEVED from known pictures",
    "drawn": "DECODED pixels",
    "generated": "GENERATED",
}
HEADER = 32
FOOTER = 72
MARGIN = 12
STAGE = (0, HEADER, SIZE[0], SIZE[1] - FOOTER)
"""This is the box of a panel that holds its picture."""


def heading(origin: str, *supported: bool | None) -> str:
    """Choose a panel's heading, which says where its picture came from, and if it or its caption is unsupported."""
    if False not in supported:
        return HEADINGS[origin]
    return "RETRIEVED, UNSUPPORTED" if origin == "retrieved" else "UNSUPPORTED: a guess"


def panel(picture: Image.Image | None, caption: str | None, origin: str, simulated: bool) -> Image.Image:
    """Draw a picture above its caption or, with none, the caption as a card. An empty caption is a blank shot."""
    width, height = SIZE
    image = Image.new("RGB", SIZE, (16, 16, 20))
    pen = ImageDraw.Draw(image)
    font = _font(16)
    pen.text((MARGIN, HEADER / 2), origin, "white", font, anchor="lm")
    if simulated:
        pen.text((width - MARGIN, HEADER / 2), "SIMULATED fMRI", (255, 190, 70), font, anchor="rm")
    if picture is not None:
        fitted = ImageOps.contain(picture, (width, height - HEADER - FOOTER))
        image.paste(fitted, ((width - fitted.width) // 2, (HEADER + height - FOOTER - fitted.height) // 2))
        _write(pen, caption or "", (0, height - FOOTER, width, height), 22, "white")
    elif caption:
        pen.rectangle(STAGE, (36, 52, 84))
        _write(pen, caption, STAGE, 44, "white")
    else:
        pen.rectangle(STAGE, (48, 48, 48))
        _write(pen, "(no caption)" if caption is None else "(blank)", STAGE, 22, "darkgray")
    return image


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # here, since it is slow to import and bare pictures need no font

    # Pillow's own font has no accented, Greek or Cyrillic letters.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _write(pen: ImageDraw.ImageDraw, text: str, box: tuple[int, int, int, int], largest: int, colour: str) -> None:
    """Centre text in a box, in the largest type that fits; at the smallest, it is cut short."""
    left, top, right, bottom = box
    for size in range(largest, 10, -2):
        n_columns, n_lines = (int((right - left - 2 * MARGIN) / (0.6 * size)), int((bottom - top) / (1.3 * size)))
        if len(textwrap.wrap(text, n_columns)) <= n_lines:
            break
    lines = textwrap.fill(text, n_columns, max_lines=n_lines, placeholder=" ...")
    centre = ((left + right) / 2, (top + bottom) / 2)
    pen.multiline_text(centre, lines, colour, _font(size), anchor="mm", align="center")
