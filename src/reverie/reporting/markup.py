"""HTML in which every value is text unless it is marked as markup."""

import base64
from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

_STYLE = Markup("""
:root { color: #1c2430; background: #f7f6f2; font: 16px/1.5 system-ui, sans-serif; }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; margin-bottom: 0; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d9d6cc; }
p, small, figcaption { color: #56606e; }
.cards, .row { display: flex; flex-wrap: wrap; gap: 0.8rem; margin: 1rem 0; }
.cards div { flex: 1 1 8rem; background: white; border-radius: 8px; padding: 0.7rem 1rem; }
.cards div { min-width: min-content; }
.cards b { display: block; font-size: 1.5rem; white-space: nowrap; }
.warning { background: #fff0cc; color: #664400; border-radius: 8px; padding: 0.6rem 1rem; }
figure { margin: 1rem 0; }
img, video { max-width: 100%; border-radius: 8px; }
video { min-height: 12rem; max-height: 26rem; }
.charts { display: grid; gap: 0.8rem; align-items: start; }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); }
.charts.many { grid-template-columns: repeat(auto-fill, minmax(min(19.5rem, 100%), 1fr)); }
.charts img { width: 100%; }
.advice { background: #e3eefa; border-radius: 8px; padding: 0.1rem 1rem; margin: 1rem 0; }
.advice p { color: inherit; }
.advice pre { white-space: pre-wrap; user-select: all; -webkit-user-select: all; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; background: white; margin: 0.6rem 0; }
th, td { text-align: left; padding: 0.3rem 0.8rem; border-bottom: 1px solid #e6e3da; }
th, td { overflow-wrap: normal; }
pre { background: white; padding: 1rem; overflow-x: auto; font-size: 0.85rem; }
@media (max-width: 40rem) {
  th, td { padding: 0.3rem 0.4rem; font-size: 0.9rem; }
  .wide, .wide tbody, .wide tr { display: block; background: none; }
  .wide tr { background: white; border-radius: 8px; margin-bottom: 0.8rem; }
  .wide tr:first-child { display: none; }
  .wide td { display: grid; grid-template-columns: 8rem 1fr; gap: 0.6rem; overflow-wrap: anywhere; }
  .wide td::before { content: attr(title); color: #56606e; }
}
""")
_MOST_COLUMNS = 5
_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_PAGE = Markup(
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" content="{0}"><title>{1}</title><style>{2}</style>'
    "</head><body><h1>{1}</h1>{3}</body></html>\n"
)


def tag(name: str, *children: object, **attributes: str) -> Markup:
    """An element. A trailing underscore in an attribute's name is dropped."""
    pairs = (Markup(' {}="{}"').format(key.rstrip("_"), text) for key, text in attributes.items())
    template = Markup("<{0}{1}>" if name == "img" else "<{0}{1}>{2}</{0}>")
    return template.format(name, Markup().join(pairs), Markup().join(map(escape, children)))


def warning(text: str) -> Markup:
    return tag("p", text, class_="warning")


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> Markup:
    """On a phone, each row of a wide table becomes a list, with its cells' titles."""
    wide = len(head) > _MOST_COLUMNS
    titles = [{"title": str(cell)} if wide else {} for cell in head]
    lines = [tag("tr", *(tag("th", cell) for cell in head))]
    for row in rows:
        cells = (tag("td", cell, **title) for cell, title in zip(row, titles, strict=True))
        lines.append(tag("tr", *cells))
    return tag("div", tag("table", *lines, class_="wide" if wide else ""), class_="scroll")


def _embedded(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def image(content: bytes, kind: str, description: str) -> Markup:
    return tag("img", src=_embedded(content, kind), alt=description)


def figure(content: bytes, kind: str, caption: str) -> Markup:
    if kind.startswith("video"):
        flags = dict.fromkeys(["autoplay", "loop", "muted", "controls", "playsinline"], "")
        shown = tag("video", src=_embedded(content, kind), **flags)
    else:
        shown = image(content, kind, caption)
    return tag("figure", shown, tag("figcaption", caption))


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def interval(mean: float, half_width: float) -> str:
    return f"95% interval {number(mean - half_width)} to {number(mean + half_width)}"


def document(title: str, *body: Markup) -> bytes:
    """A page that needs no other file, and may load none."""
    return _PAGE.format(_POLICY, title, _STYLE, Markup().join(body)).encode(errors="replace")
