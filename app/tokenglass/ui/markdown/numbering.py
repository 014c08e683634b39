"""Lists show their numbers as written. Only one whose numbers are all 1 counts up."""

from dataclasses import replace
from typing import NamedTuple

from tokenglass.markdown.units import Line, Unit


class _Counted(NamedTuple):
    """An item of a list that has had only ones so far."""

    place: int
    number: int
    previous: "_Counted | None"


class Numbering:
    """Holds the units to show."""

    def __init__(self) -> None:
        self.units: list[Unit] = []
        self._lists: list[dict[int, _Counted]] = []  # after each unit: by indent, the last item

    def replace_from(self, first: int, written: list[Unit]) -> int:
        """Replace the units from `first` on. Return the index of the first that changed."""
        del self.units[first:], self._lists[first:]
        for unit in written:
            lists = self._lists[-1] if self._lists else {}
            if isinstance(unit, Line) and unit.marker[:1].isdigit():
                lists = dict(lists)
                last = lists.pop(unit.indent, None)
                if unit.opens_list:
                    last = None
                if unit.marker[:-1] == "1" and (last or unit.opens_list):
                    number = last.number + 1 if last else 1
                    lists[unit.indent] = _Counted(len(self.units), number, last)
                    unit = replace(unit, marker=f"{number}{unit.marker[-1]}")
                else:
                    first = min(first, self._put_back(last))
            self.units.append(unit)
            self._lists.append(lists)
        return first

    def _put_back(self, item: _Counted | None) -> int:
        """Undo the counting of a list that has turned out to have other numbers too."""
        first = len(self.units)
        while item:
            line = self.units[item.place]
            if isinstance(line, Line) and line.marker[:-1] != "1":
                self.units[item.place] = replace(line, marker=f"1{line.marker[-1]}")
                first = item.place
            item = item.previous
        return first
