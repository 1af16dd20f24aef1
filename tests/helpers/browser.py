"""Opens a local page in headless Chromium, and gives what its scripts made of it."""

import subprocess
import tempfile
from dataclasses import dataclass, field
from html.parser import HTMLParser

from tests.helpers.cli import HANG_SECONDS

# Chromium's own services stay off the network too. Its sandbox does not start in a container.
FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--enable-logging=stderr",
    "--window-size=1366,768",
]


@dataclass
class Element:
    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def walk(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.walk()

    def all(self, selector):
        """Takes tags, .classes and #ids, with spaces for descendants."""
        first, _, rest = selector.partition(" ")
        found = [element for element in self.walk() if first in element.names()]
        return [inner for outer in found for inner in outer.all(rest)] if rest else found

    def texts(self, selector):
        return [element.text for element in self.all(selector)]

    def names(self):
        classes = self.attributes.get("class", "").split()
        return [self.tag, f"#{self.attributes.get('id')}", *(f".{name}" for name in classes)]


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("document")]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, dict(attrs)))
        if tag not in ("meta", "input", "img"):
            self.open.append(element)

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, data):
        self.open[-1].children.append(data)


def load(path, state=""):
    """The document, and the console's lines: script errors, and what the page's policy blocked."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        url = f"{path.as_uri()}#{state}"
        command = ["chromium", *FLAGS, f"--user-data-dir={profile}", "--dump-dom", url]
        result = subprocess.run(
            command, capture_output=True, encoding="utf-8", check=True, timeout=HANG_SECONDS
        )
    parser = _Parser()
    parser.feed(result.stdout)
    return parser.open[0], [line for line in result.stderr.splitlines() if ":CONSOLE" in line]
