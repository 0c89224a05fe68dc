"""Self-contained pages. Whatever goes into one is escaped."""

import base64
import io
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def page(template: str, **values: Any) -> str:
    """The HTML of one of this package's templates, filled with the values."""
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template(f"{template}.html.jinja").render(**values)


def as_url(png: Figure | bytes) -> str:
    """A figure or a PNG file's bytes as a data URL."""
    if not isinstance(png, bytes):
        png.savefig(buffer := io.BytesIO(), format="png")
        png = buffer.getvalue()
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
