"""The largest input that we accept. Each limit is far above national use and is checked before memory is taken."""

from naep_pipeline._core.errors import InputError

MAX_STUDENTS = 5_000_000
MAX_ITEMS = 10_000
MAX_RESPONSES = 2_000_000_000  # students times items
MAX_SCORE = 100
MAX_CATEGORIES = 1_000  # of one background variable
MAX_CONTRASTS = 10_000
MAX_QUADRATURE_POINTS = 1_000_000  # over all dimensions


def check_size(students: int, items: int) -> None:
    """Refuse too many students, or too many responses."""
    remedy = "Analyse fewer jurisdictions, grades or subjects at a time."
    check_limit(students, MAX_STUDENTS, "students", remedy)
    check_limit(students * items, MAX_RESPONSES, "cells in the table of students by items", remedy)


def check_limit(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a count of `what` above its limit."""
    if count > limit:
        raise InputError(f"There are {count:,} {what}; the limit is {limit:,}. {remedy}")
