"""What the readers of tar and Parquet share."""

from collections.abc import Iterable, Mapping

from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError

CLIPS_AT_A_TIME = 100_000

_USUAL_NAMES = {
    "text": ("txt", "text", "sentence", "transcription", "transcript", "normalized_text"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id", "spk"),
    "id": (),
}


def named(wanted: str, names: Iterable[str]) -> str | None:
    """The name that is `wanted`, or failing that, is so in another letter case."""
    alike = [name for name in names if name.lower() == wanted.lower()]
    return wanted if wanted in alike else next(iter(alike), None)


def with_roles(
    columns: Mapping[str, Packed], mapped: Mapping[str, str], origin: str
) -> dict[str, Packed]:
    """Renames the columns that hold the text, the speaker and, if it is mapped, the id."""
    for role in ("start", "end", "channel"):
        if role in mapped and named(mapped[role], columns):
            raise JobError(
                f"columns.{role}: the clips of an archive such as {origin} are taken whole. "
                "Leave this out, or name the segments in a manifest of loose files."
            )
    chosen = {}
    for role, usual in _USUAL_NAMES.items():
        wanted = [mapped[role]] if role in mapped else usual
        if name := next(filter(None, (named(each, columns) for each in wanted)), None):
            chosen[role] = name
        elif role in mapped:
            raise JobError(
                f"columns.{role}: {origin} has no text or numbers named {mapped[role]!r}. "
                f"It has: {', '.join(columns) or 'none'}."
            )
    others = {
        f"original_{name}" if name in _USUAL_NAMES else name: column
        for name, column in columns.items()
        if name not in chosen.values()
    }
    return {role: columns[name] for role, name in chosen.items()} | others
