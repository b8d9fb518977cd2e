"""The page for one explained prediction."""

import numpy as np

from layerproof.report._boxes import Inputs
from layerproof.report._page import page, part
from layerproof.report._pictures import picture
from layerproof.report._words import percent
from layerproof.rules import Explanation


def explanation_page(explanation: Explanation, title: str) -> str:
    """What `explain` found: the box around the input, and the pattern that implies its result."""
    subject, box, x = explanation.subject, explanation.box, explanation.x
    image = subject.setup.input_shape if subject.is_picture else None
    inputs = Inputs(explanation.region, subject.schema, image)
    pictures = {"this input": inputs.picture(x)} if image else {}
    widths = None if box is None else np.ptp(inputs.shares(box.ends), axis=0)
    if image and box is not None and widths is not None:
        pictures["lowest values"], pictures["highest values"] = map(inputs.picture, box.ends)
        caption = f"freedom: white is {percent(widths.max())} of the range"
        pictures[caption] = picture(widths / max(widths.max(), 1e-300), image)
    content = part(
        "explanation.html",
        found=explanation,
        claim=subject.outputs.show(explanation.conclusion),
        values="" if image else inputs.values(x.tolist()),
        pictures=pictures,
        ranges=[] if image or box is None else inputs.ranges(box.ends, x),
        median=None if widths is None else float(np.median(widths)),
        region=explanation.region.describe(subject.schema),
    )
    return page(title, "explanation", content)
