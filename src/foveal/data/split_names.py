"""Which split a folder's or a file's name stands for."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

SPLITS = ("train", "val", "test")
_SPLIT_WORD = re.compile(
    r"(?:(train)(?:ing|val)?|(?:mini)?(val)(?:id|idation)?|(test)(?:ing)?|(eval)(?:uation)?|(dev))"
    r"(?:set|data|dataset|images|imgs|labels)?"
)
_FILLER = re.compile(
    r"(?:data|set|dataset|split|list|obj|image|img|photo|label|annotation|instance|box|boxe|bbox|metadata)s?"
    r"|coco|voc|yolo|jsonl?|[ct]sv|xml|txt"
)


class _Mention(NamedTuple):
    """`is_plain` tells `val2017` and `test_images` from `blood_test`, which may name a subject."""

    split: str
    is_plain: bool


@lru_cache(maxsize=4096)
def _mention(name: str) -> _Mention | None:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    matches = [_SPLIT_WORD.fullmatch(word) for word in words]
    splits = ["".join(match.groups("")) for match in matches if match]
    if not splits or {"train", "test"} <= set(splits):
        return None
    is_plain = all(match or _FILLER.fullmatch(word) for word, match in zip(words, matches, strict=True))
    if splits[0] in ("eval", "dev"):
        return _Mention("eval", is_plain) if is_plain else None
    return _Mention(splits[0], is_plain)


def split_named(name: str) -> str | None:
    """The split for a name that is known to be a split's, such as a key of `data.yaml`."""
    mention = _mention(name)
    return mention and ("val" if mention.split == "eval" else mention.split)


def plain_split(name: str) -> str | None:
    """The split that a name stands for whatever lies beside it."""
    mention = _mention(name)
    return split_named(name) if mention and mention.is_plain else None


class SplitNames:
    """Reads names in the light of all of a data set's names.

    `seg_test` is a split beside `seg_train`, but `blood_test` beside `x_ray` is not.
    `eval` and `dev` mean `val` or, beside that, `test`.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._mentioned = {mention.split for name in set(names) if (mention := _mention(name))}

    def of(self, parts: Sequence[str]) -> str | None:
        """The split of a path with these parts: that of its last plain mention, or else of its last other one."""
        mentions = [mention for part in parts if (mention := _mention(part))]
        counted = [mention for mention in mentions if mention.is_plain]
        counted = counted or [mention for mention in mentions if len(self._mentioned) > 1 or mention.split == "val"]
        if not counted:
            return None
        split = counted[-1].split
        return split if split != "eval" else "test" if "val" in self._mentioned else "val"
