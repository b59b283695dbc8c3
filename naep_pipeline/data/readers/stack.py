"""Several files with the same columns, such as one for each country, read as one."""

from collections.abc import Collection, Iterator, Sequence

from naep_pipeline._core.errors import InputError
from naep_pipeline.data.names import expand, fold
from naep_pipeline.data.readers.column import Column
from naep_pipeline.data.readers.table import Batch, Source


class Stack(Source):
    """Offers every column of any file, and refuses one that is needed but not in all of them."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, self.name = sources, f"{sources[0].name} and the files stacked with it"
        self.names = []
        for source in sources:  # a column keeps the spelling of the first file that has it
            known = set(map(fold, self.names))
            self.names += [name for name in dict.fromkeys(source.names) if fold(name) not in known]
        self.keyed, self.descriptions = sources[0].keyed, sources[0].descriptions
        self.lengths: dict[int, int] = {}

    def batches(self, names: Sequence[str], numeric: Collection[str], verbatim: Collection[str]) -> Iterator[Batch]:
        """Yield each file's rows in turn, once sure that its codes mean what the earlier files' do."""
        meanings: dict[tuple[str, str], tuple[str, str]] = {}
        for number, source in enumerate(self.sources):
            where = f"Stacked files need the same columns, if only empty ones. For {source.name}, the spec"
            present = set(source.names)
            own = {name: name if name in present else expand(name, source.names, where)[0] for name in names}
            numbers = [own[name] for name in names if name in numeric]
            texts = [own[name] for name in names if name in verbatim]
            table = source.read(own.values(), numbers, texts)
            self.lengths[number], self.encodings = len(table), {**self.encodings, **source.encodings}
            batch = {name: table[own[name]] for name in names}
            for name, column in batch.items():
                if name not in numeric and name not in verbatim:
                    _check_meanings(name, column, source.name, meanings)
            yield batch

    def parts(self, length: int) -> tuple[tuple[str, int], ...]:
        """The name and length of each file, as `batches` found them."""
        return tuple((self.sources[number].name, rows) for number, rows in self.lengths.items())


def _check_meanings(name: str, column: Column, file: str, meanings: dict[tuple[str, str], tuple[str, str]]) -> None:
    """A code must mean the same in every file that uses it."""
    for value in column.groups(with_missing=True)[1]:
        meaning = "declared missing" if value in column.missing else repr(column.labels.get(value, value))
        earlier, other = meanings.setdefault((name, value), (meaning, file))
        if fold(earlier) != fold(meaning):
            raise InputError(
                f"Code {value} of {name} is {earlier} in {other} but {meaning} in {file}. "
                "Give the files the same value labels and missing codes."
            )
