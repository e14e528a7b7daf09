"""Check the path to which a page is written."""

from itertools import chain
from pathlib import Path

from polars_dca.formats import DATA_SUFFIXES
from polars_dca.validation.errors import InputError

_DOCTYPE = b"<!doctype html>"
_HTML_SUFFIXES = (".html", ".htm")
_OTHER_SUFFIXES = (
    ".pdf",
    ".png",
    ".json",
    ".docx",
    ".wal",
    *chain(*DATA_SUFFIXES.values()),
)


def validate_page_path(path: Path) -> Path:
    """Resolve the path of a page. Raise if writing there would fail, or could destroy data."""
    target = path.resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(
            f"Cannot write {str(path)!r}: name a file in an existing directory.", value=path
        )
    suffix = target.suffix.lower()
    if target.name.lower().endswith(_OTHER_SUFFIXES):
        raise InputError(
            f"Cannot write {str(path)!r}: the report is an HTML page, not {suffix}.",
            value=path,
            hint="Name an .html file. A browser can print it as PDF.",
        )
    if suffix not in _HTML_SUFFIXES and target.exists() and not _is_page_or_empty(target):
        raise InputError(
            f"Cannot write {str(path)!r}: it would overwrite a file that is not an HTML page.",
            value=path,
            hint="Name an .html file.",
        )
    return target


def _is_page_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_DOCTYPE)).lower() in (_DOCTYPE, b"")
