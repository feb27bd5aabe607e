"""Reading a written page, without a browser and in one."""

import base64
import json
import re
from html.parser import HTMLParser

import numpy as np

# What must stay text: markup, script, plotly's own tags, entities and fields, and a spreadsheet formula.
HOSTILE = "=1+1</script><img src=x onerror=window.ran=1><b>&amp;%{x}$a$\"'<!--"
HOSTILE_FILE = "=1+1<img src=x onerror=window.ran=1><i>&amp;%{x}#?$(a)\"'"


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links, self.commands, self._open = [], [], [], [], None
        html = path.read_text()
        self.figures = json.loads(re.search(r'id="figures">(.*?)</script>', html)[1])
        self.feed(html)
        self.text = " ".join(self.texts).replace("\xa0", " ")

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._open = tag
        self.links += [value for name, value in attributes if name == "href" and value.startswith("./")]

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        if self._open not in ("script", "style") and data.strip():
            self.texts.append(data.strip())
            self.commands += [data] * (self._open == "pre")

    def trace(self, figure, name=None, view=0):
        return next(own for own in self.figures[figure][view]["data"] if name in (None, own.get("name")))


def array(typed):
    values = np.frombuffer(base64.b64decode(typed["bdata"]), typed["dtype"])
    return values.reshape([int(size) for size in typed["shape"].split(",")]) if "shape" in typed else values


def levels(trace):
    meta = trace["meta"]
    return np.frombuffer(base64.b64decode(meta["levels"]), np.uint8).reshape(-1, meta["bins"]) * meta["step"]


def show(tab, name, view=0):
    """Scroll to a figure and wait for it."""
    plot = tab.locator(f"#figure-{name}")
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    tab.wait_for_selector(f"#figure-{name}[data-drawn='{view}']")
    return plot


def draw_everything(tab):
    """Every view of every figure. Returns the text that they showed."""
    texts = []
    for name in tab.eval_on_selector_all(".plot", "plots => plots.map(plot => plot.dataset.figure)"):
        texts.append(show(tab, name).text_content())
        for view in range(1, tab.evaluate("name => figures[name].length", name)):
            if (menu := tab.locator(f"select[data-figure='{name}']")).count():
                menu.select_option(index=view)
            else:
                tab.locator(f".views[data-figure='{name}'] button").nth(view).click()
            texts.append(show(tab, name, view).text_content())
    return " ".join(texts)


def point_at(tab, name, x, y):
    """Move the mouse to a place given in the figure's own units, and return the pixel."""
    place = show(tab, name).evaluate(
        """(plot, [x, y]) => {
            const box = plot.getBoundingClientRect(), {xaxis, yaxis} = plot._fullLayout;
            return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
        }""",
        [x, y],
    )
    tab.mouse.move(*place, steps=2)
    return place


def hover_text(tab, name, x, y):
    point_at(tab, name, x, y)
    return tab.locator(f"#figure-{name} .hovertext").first.text_content()
