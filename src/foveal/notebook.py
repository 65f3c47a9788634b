"""How results show themselves in a notebook."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

MAX_ROWS = 20


def as_html(rows: Sequence[Mapping[str, Any]], picture: str | None) -> str:
    """A table of the first rows, below the picture if there is one. That is a base64 JPEG."""

    def row(tag: str, cells: Sequence[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    image = f'<img src="data:image/jpeg;base64,{picture}">' if picture else ""
    if not rows:
        return f"{image}<p>Nothing was found.</p>"
    body = "".join(row("td", list(each.values())) for each in rows[:MAX_ROWS])
    more = f"<p>{len(rows) - MAX_ROWS} more rows.</p>" if len(rows) > MAX_ROWS else ""
    return f"{image}<table>{row('th', list(rows[0]))}{body}</table>{more}"
