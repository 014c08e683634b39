"""Reads the figures behind an Office chart, from the copy of them that the chart keeps."""

from datetime import date, timedelta

from tokenglass.documents.readers.package import Element, local_name, text_in
from tokenglass.documents.readers.pieces import chart_heading, one_line, table, unread

DAY_ZERO = date(1899, 12, 30)  # Office counts days from here
LAST_DAY = 2_958_465


def chart_text(chart: Element) -> str:
    """Write its kind and titles, and a table with a column for each series."""
    titles = [text_in(each) or _name(each) for each in chart.iter("{*}title")]
    title = "; ".join(filter(None, map(one_line, titles)))
    tables: dict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]] = {}  # by labels
    for series in chart.iter("{*}ser"):
        if values := _points(series, "val") or _points(series, "yVal"):
            labels = _points(series, "cat") or _points(series, "xVal")
            tables.setdefault(tuple(labels.items()), []).append((_name(series), values))
    if not tables:
        return unread("Chart", title)
    plot = local_name(next(chart.iter("{*}ser")).getparent())
    text = chart_heading(plot.removesuffix("Chart").removesuffix("3D"), title)
    for labelled, columns in tables.items():
        labels = dict(labelled)
        places = sorted({place for _, values in columns for place in values})
        rows = (
            [labels.get(place, str(place + 1)), *(values.get(place, "") for _, values in columns)]
            for place in places
        )
        text += table([["", *(name for name, _ in columns)], *rows])
    return text


def _name(element: Element) -> str:
    return " ".join(each.text or "" for each in element.iterfind("{*}tx//{*}v"))


def _points(series: Element, name: str) -> dict[int, str]:
    """Return values by their places, since empty ones are left out. Levels of labels are joined."""
    points: dict[int, str] = {}
    for point in series.iterfind(f"{{*}}{name}//{{*}}pt"):
        place, value = int(point.get("idx", 0)), point.findtext("{*}v", "")
        if local_name(point.getparent()).startswith("num"):
            value = _shown(value, point.getparent().findtext("{*}formatCode", ""))
        points[place] = f"{value} {points[place]}" if place in points else value
    return points


def _shown(value: str, style: str) -> str:
    try:
        number = float(value)
    except ValueError:  # such as #N/A
        return value
    if "yy" in style.lower() and 0 < number < LAST_DAY:
        return (DAY_ZERO + timedelta(int(number))).isoformat()
    return f"{number * 100:.12g}%" if "%" in style and '"%' not in style else f"{number:.15g}"
