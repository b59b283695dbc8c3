"""Which pages a run's booklet has. Page numbers are applied only to the booklet that the judges can have seen."""

import pandas as pd

from naep_pipeline._core.errors import InputError
from naep_pipeline._core.options import InputFrame
from naep_pipeline.data import Assessment
from naep_pipeline.imputation import COMPOSITE
from naep_pipeline.runs.page_order import (
    BOOKLET,
    BOOKLET_FILE,
    PAGE_ORDER,
    UNCERTAIN,
    booklet_file,
    scale_and_probability,
)
from naep_pipeline.runs.run import Run, read_run
from naep_pipeline.runs.stages import Stages
from naep_pipeline.spec import Spec
from naep_pipeline.standard_setting import ProjectedItems, StandardSettingOptions, read_ratings
from naep_pipeline.standard_setting.locations import Items, in_order_of_location, locations
from naep_pipeline.standard_setting.options import check_scale
from naep_pipeline.standard_setting.pages import on_pages, read_pages
from naep_pipeline.standard_setting.ratings import by_page

_REPLACED = "the run in this folder took the place of another, whose booklet may have had another order"


def booklet_of(run: Run, items: Items, options: StandardSettingOptions) -> pd.DataFrame:
    """The items' locations, on the pages that `options` names or else on the run's own."""
    probability = options.response_probability
    located = locations(items, probability)
    if options.booklet:
        max_scores = dict(zip(items.names, items.max_score, strict=True))
        return on_pages(located, read_pages(options.booklet, max_scores, probability))
    if run.manifest.get(PAGE_ORDER) == UNCERTAIN and marks_pages(options):
        raise _unknown_pages(options, _REPLACED)
    if BOOKLET in run.tables:
        if (own := scale_and_probability(run.manifest)) == (options.scale, probability):
            return on_pages(located, run.tables[BOOKLET])
        if marks_pages(options):
            other = "the run's {} is of {} at a response probability of {:g}, not of {} at {:g}"
            raise _unknown_pages(options, other.format(BOOKLET_FILE, *own, options.scale, probability))
    if PAGE_ORDER not in run.manifest and isinstance(items, ProjectedItems):
        return on_pages(located, in_order_of_location(locations(items.parameters, probability)))
    return in_order_of_location(located)


def pages_to_keep(spec: Spec, assessment: Assessment, stages: Stages) -> InputFrame | None:
    """The pages that a new run takes over from the run in its folder, since a panel may have seen them."""
    options, path, earlier = spec.standard_setting, booklet_file(stages), stages.earlier
    if options is None or options.booklet:
        return None
    scale, max_scores = scale_and_max_scores(spec, options, assessment)
    if marks_pages(options):
        if earlier is None or stages.folder is None or (path is None and BOOKLET_FILE in earlier["outputs"]):
            raise _unknown_pages(options, "this run makes a new booklet, whose order may not be the one that they saw")
        if earlier.get(PAGE_ORDER) == UNCERTAIN:
            raise _unknown_pages(options, _REPLACED)
        if path is None:
            chosen = StandardSettingOptions(scale=scale, response_probability=options.response_probability)
            try:
                replaced = read_run(stages.folder)
                booklet = booklet_of(replaced, replaced.items_on_scale(scale), chosen)
            except InputError:
                raise _unknown_pages(options, f"the run in {stages.folder} gives no booklet of {scale}") from None
            return InputFrame.of(booklet, f"the booklet of {stages.folder}")
    if path is None or earlier is None:
        return None
    if (before := scale_and_probability(earlier)) != (scale, options.response_probability):
        raise _other_pages(path, "it is of {} at a response probability of {:g}".format(*before))
    try:
        return InputFrame.of(read_pages(path, max_scores, options.response_probability), str(path))
    except InputError:
        raise _other_pages(path, "it has items or scores that this run lacks") from None


def require_every_page(tables: dict[str, pd.DataFrame], pages: InputFrame) -> None:
    """A kept booklet that has no ratings yet must not leave out an item that has since been added."""
    mapped = tables["item_map"].dropna(subset="location")
    for item in mapped["item"][~mapped["item"].isin(tables[BOOKLET]["item"])]:
        raise _other_pages(pages, f"it has no page for item {item}")


def marks_pages(options: StandardSettingOptions) -> bool:
    """Whether there are bookmarks, and they are bare page numbers."""
    return options.bookmark is not None and by_page(read_ratings(options.bookmark))


def scale_and_max_scores(
    spec: Spec, options: StandardSettingOptions, assessment: Assessment
) -> tuple[str, dict[str, int]]:
    """The scale of the cuts, and the highest score of each of its items."""
    items, weighted = assessment.items, [name for name, scale in spec.scales.items() if scale.weight]
    names = list(dict.fromkeys([*([COMPOSITE] if weighted else []), *spec.scales, *items["scale"]]))
    scale = options.scale or names[0]
    check_scale(scale, names)
    own = items[items["scale"].isin(weighted if weighted and scale == COMPOSITE else [scale])]
    return scale, dict(zip(own["item"], own["max_score"].astype(int), strict=True))


def _unknown_pages(options: StandardSettingOptions, cause: str) -> InputError:
    return InputError(
        f"In {options.bookmark}, the judges give page numbers, but {cause}. Name the {BOOKLET}.csv that they used as "
        "booklet under [standard_setting] (--booklet), or add each marked page's item and score to the ratings."
    )


def _other_pages(booklet: object, cause: str) -> InputError:
    return InputError(
        f"A panel may have used {booklet}, and this run cannot keep its pages: {cause}. Name another folder, or move "
        "that file elsewhere."
    )
