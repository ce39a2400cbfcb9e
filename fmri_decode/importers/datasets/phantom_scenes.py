"""This module draws the phantom's scenes: one coloured shape at one place, with the caption that says so."""

import itertools
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

SIZE = 128
COLOURS = {
    "red": (225, 45, 45),
    "green": (50, 190, 70),
    "blue": (55, 95, 240),
    "yellow": (240, 220, 50),
    "white": (245, 245, 245),
}
SHAPES = ("circle", "square", "triangle", "cross")
PLACES = {
    "on the left": (0.25, 0.5),
    "on the right": (0.75, 0.5),
    "at the top": (0.5, 0.25),
    "at the bottom": (0.5, 0.75),
}
COMBINATIONS = list(itertools.product(COLOURS, SHAPES, PLACES))


@dataclass(frozen=True)
class Scene:
    """A scene is one coloured shape on a plain background.

    ``x``, ``y`` and ``radius`` are fractions of the picture's side; ``background`` is a grey level.
    """

    colour: str
    shape: str
    place: str
    x: float
    y: float
    radius: float
    background: int

    @classmethod
    def draw_from(cls, combination: tuple[str, str, str], rng: np.random.Generator) -> "Scene":
        """Draw a scene with this colour, shape and place, varied so that no two pictures are the same."""
        x, y = PLACES[combination[2]] + rng.uniform(-0.05, 0.05, 2)
        return cls(*combination, x, y, rng.uniform(0.15, 0.2), int(rng.integers(30, 70)))

    @property
    def caption(self) -> str:
        """Describe the scene, as in "a red circle on the left"."""
        return f"a {self.colour} {self.shape} {self.place}"

    def picture(self) -> Image.Image:
        """Paint the scene as an RGB picture of `SIZE` pixels a side."""
        side = 3 * SIZE  # drawn large and reduced, for smooth edges
        image = Image.new("RGB", (side, side), (self.background,) * 3)
        pen, fill = ImageDraw.Draw(image), COLOURS[self.colour]
        x, y, r = self.x * side, self.y * side, self.radius * side
        if self.shape == "circle":
            pen.ellipse((x - r, y - r, x + r, y + r), fill)
        elif self.shape == "square":
            pen.rectangle((x - 0.85 * r, y - 0.85 * r, x + 0.85 * r, y + 0.85 * r), fill)
        elif self.shape == "triangle":
            pen.polygon([(x, y - r), (x + r, y + 0.9 * r), (x - r, y + 0.9 * r)], fill)
        else:
            pen.rectangle((x - r, y - r / 3, x + r, y + r / 3), fill)
            pen.rectangle((x - r / 3, y - r, x + r / 3, y + r), fill)
        return image.reduce(3)
