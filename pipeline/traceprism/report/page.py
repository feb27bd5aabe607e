"""Writing a page as one file that needs no network."""

import base64
import hashlib
import json
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import jinja2

from traceprism.report.parts import Absent, Block, Cell, Figure, Page, Pair, Section, Table
from traceprism.support.atomic import replacing

_ASSETS = Path(__file__).with_name("assets")
_END = "</body></html>\n"
# Control characters, and those that reverse the text around them.
_UNSHOWN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def section(title: str, build: Callable[[], Sequence[Block]]) -> Section:
    """A figure that cannot be drawn must not cost a long job its results."""
    try:
        blocks = build()
        return Section(title, blocks, {figure.name: _json(list(figure.views.values())) for figure in _figures(blocks)})
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        warnings.warn(f"the report lacks its section {title!r}: {error!r}", RuntimeWarning, stacklevel=2)
        return Section(title, [Absent(f"This section could not be drawn, which is a fault in traceprism: {error!r}")])


def write_page(path: Path, page: Page) -> None:
    """The scripts come last, so that the text can be read before they load."""
    figures = ",".join(f"{_json(name)}:{views}" for part in page.sections for name, views in part.figures.items())
    scripts = [_plotly_bundle().read_bytes(), (_ASSETS / "report.js").read_bytes()] if figures else []
    hashes = [f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'" for script in scripts]
    text = _template().render(
        page=page, version=version("traceprism"), scripts=" ".join(hashes), style=(_ASSETS / "report.css").read_text()
    )
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        file.write(_UNSHOWN.sub("\N{REPLACEMENT CHARACTER}", text).encode())
        file.write(f'<script type="application/json" id="figures">{{{figures}}}</script>\n'.encode())
        for script in scripts:
            file.writelines([b"<script>", script, b"</script>\n"])
        file.write(_END.encode())


def _json(value: object) -> str:
    """With no `<`, which could end the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _figures(blocks: Sequence[Block]) -> Iterator[Figure]:
    for block in blocks:
        if isinstance(block, Pair):
            yield from _figures(block.blocks)
        elif isinstance(figure := block.picture if isinstance(block, Table) else block, Figure):
            yield figure


def _plotly_bundle() -> Path:
    """Found without importing plotly, which is slow."""
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).with_name("package_data") / "plotly.min.js"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # compiling takes longer than rendering
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "cell": lambda value: value if isinstance(value, Cell) else Cell(value),
        "anchor": lambda title: re.sub(r"\W+", "-", title.lower()),
        "url": lambda path: "./" + quote(path, errors="surrogateescape"),
    }
    return environment.get_template("page.html.j2")
