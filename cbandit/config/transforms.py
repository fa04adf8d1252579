"""What a policy does to the contexts before its model sees them."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from cbandit.config.spec import BareWord, Spec
from cbandit.copulas.vine_settings import VineFitSpec

if TYPE_CHECKING:
    from cbandit.arrays import Floats
    from cbandit.contexts.transforms import Transform


class PlainTransformSpec(Spec):
    kind: Literal["none", "standardize", "ranks", "whiten"] = "none"

    def fit(self, sample: "Floats") -> "Transform":
        from cbandit.contexts import transforms

        if self.kind == "none":
            return transforms.Transform(lambda contexts: contexts)
        return transforms.Transform(getattr(transforms, self.kind)(sample))


class VineTransformSpec(VineFitSpec):
    kind: Literal["vine"] = "vine"
    margins: Literal["ranks", "normal"] = "ranks"
    test_rows_only: bool = False

    def fit(self, sample: "Floats") -> "Transform":
        from cbandit.contexts import transforms

        margins = transforms.ranks(sample) if self.margins == "ranks" else transforms.normal_scores(sample)
        return transforms.vine(sample, margins, self.settings(), self.test_rows_only)


TransformSpec = Annotated[PlainTransformSpec | VineTransformSpec, Field(discriminator="kind"), BareWord]
