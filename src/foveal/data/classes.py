"""Matching a model's classes with a data set's, by name."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from foveal.card import Card

_VOC_TO_COCO = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def match_classes(names: Sequence[str], card: Card) -> dict[int, int]:
    """For each of `names` that the model knows, its number in the model.

    Exact names match first; then names apart from case, spaces and VOC's spellings; then WordNet ids.
    """
    ids = [
        value if isinstance(value, str) and re.fullmatch(r"n\d{8}", value) else None
        for value in card.original_ids or ()
    ]
    passes: list[tuple[Callable[[str], str], Sequence[str | None]]] = [
        (str, card.classes),
        (loose_name, [loose_name(name) for name in card.classes]),
        (str, ids),
    ]
    matched: dict[int, int] = {}
    for spell, known in passes:
        counts, taken = Counter(known), set(matched.values())
        free = {key: row for row, key in enumerate(known) if counts[key] == 1 and row not in taken}
        for row, name in enumerate(names):
            if row not in matched and spell(name) in free:
                matched[row] = free.pop(spell(name))
    return dict(sorted(matched.items()))


def loose_name(name: str) -> str:
    key = re.sub(r"[\s_-]", "", name.casefold())
    return _VOC_TO_COCO.get(key, key)
