"""Users' names for things, in scripts that matplotlib's own font lacks."""

import logging
from functools import cache

import matplotlib
from matplotlib import font_manager

logger = logging.getLogger("tennis_lab")


@cache
def _family_with(character: str) -> str | None:
    fonts = [x for x in font_manager.fontManager.ttflist if x.weight == 400 and x.style == "normal"]
    for font in sorted(fonts, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        is_boxes = font.name.replace(" ", "").lstrip(".").startswith("LastResort")
        if not is_boxes and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


@cache
def _say_that_a_font_is_missing(text: str) -> None:
    logger.warning(
        f"No installed font has all of {text!r}, so plots show some of it as Unicode numbers. "
        f"Install one, such as Noto, and delete the folder {matplotlib.get_cachedir()}."
    )


def drawable(text: str) -> str:
    """Adds the fonts that `text` needs to the present figure, and spells out what none has."""
    families = {x: _family_with(x) for x in text if not x.isascii()}
    known = matplotlib.rcParams["font.family"]
    matplotlib.rcParams["font.family"] = [
        *dict.fromkeys([*known, *filter(None, families.values())])
    ]
    if None in families.values():
        _say_that_a_font_is_missing(text)
    return "".join(x if families.get(x, True) else f"[U+{ord(x):X}]" for x in text)
