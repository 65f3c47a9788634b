"""Linzaer's Ultra-Light face detector."""

from torch import Tensor, nn

from foveal.models.backbones import separable_stack
from foveal.models.detector import Detector, Head
from foveal.models.priors import Level
from foveal.nn import RFB

_SQUARES = ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))
_SOURCES = {7: 64, 10: 128, 12: 256}


class FaceDetector(Detector):
    """Thirteen thin layers with one RFB, which `block="none"` makes a separable layer: the slim variant."""

    def __init__(self, classes: int, *, block: str = "face") -> None:
        super().__init__()
        self.backbone = separable_stack(
            [16, 32, 32, 32, 64, 64, 64, 64, 128, 128, 128, 256, 256], strided=(2, 4, 8, 11)
        )
        if block != "none":
            self.backbone[7] = RFB(64, variant=block)
        self.extra = nn.Sequential(nn.Conv2d(256, 64, 1), nn.ReLU(), _separable(64, 256, stride=2), nn.ReLU())
        self.levels = tuple(Level(tuple((side, side) for side in sides)) for sides in _SQUARES)
        outputs = [(len(sides) * 4, len(sides) * (classes + 1)) for sides in _SQUARES]
        self.heads = nn.ModuleList(
            Head(*(_separable(width, count) for count in counts))
            for width, counts in zip(_SOURCES.values(), outputs, strict=False)
        )
        self.heads.append(Head(*(nn.Conv2d(256, count, 3, padding=1) for count in outputs[-1])))

    def features(self, images: Tensor) -> list[Tensor]:
        features, maps = images, []
        for index, layer in enumerate(self.backbone):
            features = layer(features)
            if index in _SOURCES:
                maps.append(features)
        return [*maps, self.extra(features)]


def _separable(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    depthwise = nn.Conv2d(in_channels, in_channels, 3, stride, padding=1, groups=in_channels)
    return nn.Sequential(depthwise, nn.ReLU(), nn.Conv2d(in_channels, out_channels, 1))
