"""Finding a font that can show a class's name."""

import os
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

from foveal.progress import log_local

_FONT_FOLDERS = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
    *("%WINDIR%/Fonts", "%LOCALAPPDATA%/Microsoft/Windows/Fonts"),
)
_NO_SUCH_CHARACTER = "\U0010ffff"


def legible_name(name: str, class_id: int) -> str:
    """The name, or the class's number if no installed font has its characters."""
    if font_for(name):
        return name
    _hint_once()
    return f"class {class_id}"


@lru_cache(maxsize=4096)
def font_for(text: str) -> Path | None:
    """DejaVu Sans, which has accents, Greek and Cyrillic; or else an installed font that has every character."""
    characters = {character for character in text if not character.isascii() and character.isprintable()}
    if not characters or _has_glyphs(default_font(), characters):
        return default_font()
    return next((font for font in _installed_fonts() if _has_glyphs(font, characters)), None)


def default_font() -> Path:
    return Path(__file__).parent / "DejaVuSans.ttf"


@cache
def _installed_fonts() -> list[Path]:
    """Plain faces come first, since their names are the shortest."""
    folders = (Path(os.path.expanduser(os.path.expandvars(folder))) for folder in _FONT_FOLDERS)
    paths = (path for folder in folders for path in folder.rglob("*.[ot]t[fc]", case_sensitive=False))
    return sorted(
        (path for path in paths if "lastresort" not in path.name.lower()), key=lambda path: (len(path.name), path)
    )


def _has_glyphs(path: Path, characters: set[str]) -> bool:
    try:
        font = ImageFont.truetype(path, 16, layout_engine=ImageFont.Layout.BASIC)
        missing = bytes(font.getmask(_NO_SUCH_CHARACTER))
        return all(bytes(font.getmask(character)) != missing for character in characters)
    except OSError:  # such as an emoji font of one fixed size
        return False


@cache
def _hint_once() -> None:
    log_local("No installed font can show some class names, so numbers are drawn. Install one, such as Noto Sans.")
