"""How results show themselves: one line when printed, and a table in a notebook. Neither holds a student's row."""

from abc import ABC, abstractmethod
from html import escape

import pandas as pd


class Summarised(ABC):
    """The base of every stage's result. As a dataclass, a subclass needs `repr=False`."""

    @abstractmethod
    def _summary(self) -> str:
        """A few words on its size."""

    @abstractmethod
    def _main_table(self) -> pd.DataFrame:
        """What a reader would look at first."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._summary()}>"

    def _repr_html_(self) -> str:
        table = self._main_table().to_html(index=False, na_rep="", float_format="{:.3f}".format, max_rows=60)
        return f"<p>{type(self).__name__}: {escape(self._summary())}</p>{table}"
