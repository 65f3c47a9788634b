"""The class names of the data sets that published checkpoints were trained on."""

from collections import Counter

VOC = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog",
    "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

COCO = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow", "elephant",
    "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket", "bottle",
    "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple", "sandwich", "orange", "broccoli",
    "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch", "potted plant", "bed", "dining table", "toilet",
    "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink",
    "refrigerator", "book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush",
)  # fmt: skip

COCO_IDS = tuple(number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))


def imagenet() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """ImageNet's 1,000 names and their WordNet ids. A name that two classes share gets its id added."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    ids, names = tuple(info.label_names()), [text.split(",")[0] for text in info.label_descriptions()]
    uses = Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} ({id_})" for name, id_ in zip(names, ids, strict=True)), ids


def numbered(count: int) -> tuple[str, ...]:
    return tuple(f"class {index}" for index in range(count))
