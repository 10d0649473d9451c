"""What a killed write leaves beside the file that it was making."""

from collections.abc import Iterable

from asrbatch import files


def remove_partials(paths: Iterable[str]) -> None:
    """Only those of `paths`, since other programs may be writing to the same folders."""
    folders: dict[str, set[str]] = {}
    for path in paths:
        if not files.is_url(path):  # an upload leaves none
            folder, _, name = path.rpartition("/")
            folders.setdefault(f"{folder}/", set()).add(f".{name}")
    for folder, hidden in folders.items():
        partials = filter(files.PARTIAL.fullmatch, files.names(folder))
        files.remove([folder + name for name in partials if name.rsplit(".", 2)[0] in hidden])
