"""The commands that take a store. Each imports what it needs, so that `--help` is quick."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from distmfcc.basics.importing import without_collections
from distmfcc.commands.statuses import DAMAGED, INTERRUPTED, REFUSED, STOPPED_EARLY
from distmfcc.errors import JobError, StoreError, as_user_error

app = typer.Typer()

StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="A store's folder or URL.")]


@app.command()
def info(
    store: StoreArgument,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every option and kind of failure.")
    ] = False,
) -> None:
    """Show a store's clips, hours, options, size, durations and failures.

    Exit status: 0 shown, 2 not a finished store, 3 it could not be read.
    """
    with _reporting_errors():
        from distmfcc.inspection import summary

        found = summary.info(store)
    _print(found.as_json() if as_json else found)


@app.command()
def plot(
    store: StoreArgument,
    clip: Annotated[
        str | None, typer.Argument(metavar="ID", help="A clip's id, or its position from 0.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="PNG", help="Left out, it is named after store and clip."
        ),
    ] = None,
    start: Annotated[float | None, typer.Option(help="Where to begin, in seconds.")] = None,
    end: Annotated[float | None, typer.Option(help="Where to stop, in seconds.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file that is not one of these pictures.")
    ] = False,
) -> None:
    """Draw a clip's features, or with no id an overview of the corpus.

    Exit status: 0 drawn, 2 refused, 3 the store could not be read or the picture written.
    """
    with _reporting_errors():
        from distmfcc.inspection import plotting
        from distmfcc.store.opening import place_of

        if output is None:
            name = place_of(store).name.removesuffix(".zarr")[-25:]
            name += "" if clip is None else f"-{clip[-35:]}"
            output = (re.sub(r"[^\w.-]", "_", name).lstrip(".-") or "store") + ".png"
        plotting.plot(store, clip, output, start, end, overwrite)
    _say(f"Picture: {output}", err=False)


@app.command()
def export(
    store: StoreArgument,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="PATH", help="A folder, or a .jsonl.gz, .ark or .scp file."
        ),
    ],
    to: Annotated[
        str | None, typer.Option(help="lhotse, kaldi or npy, if the output's name does not say.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the files that have the export's names.")
    ] = False,
) -> None:
    """Write Lhotse cuts that point into a store, a Kaldi data directory, or .npy files.

    Exit status: 0 done, 2 refused, 3 stopped early and left nothing.
    """
    with _reporting_errors():
        from distmfcc.integrations.exports import formats

        done = formats.export(store, output, to, overwrite)
    _print(done)


@app.command()
def verify(
    store: StoreArgument,
    sample: Annotated[
        int, typer.Option(min=0, metavar="N", help="Also recompute N random clips on the CPU.")
    ] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, which names every damaged clip.")
    ] = False,
) -> None:
    """Check a store's checksums and index, and name the damaged clips.

    Exit status: 0 sound, 1 damaged, 2 not a finished store, 3 it or its sources could not be read.
    """
    with _reporting_errors():
        with without_collections():
            from distmfcc.verification import check

        found = check.verify(store, sample, say=_say)
    _print(found.as_json() if as_json else found)
    raise typer.Exit(0 if found.ok else DAMAGED if found.is_damaged else STOPPED_EARLY)


@app.command()
def tidy(store: StoreArgument) -> None:
    """Free the room of a store's earlier states. Stop the readers that have one open first."""
    with _reporting_errors():
        from distmfcc.store import tidying

        try:
            done = tidying.tidy(store)
        except StoreError as error:
            raise JobError(error) from error
    _print(done)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """Python's own status, 1, has another meaning here."""
    try:
        yield
    except Exception as error:
        from distmfcc.store.contents import NotAStore

        _say(f"Error: {as_user_error(error)}")
        is_refusal = isinstance(error, JobError | NotAStore)
        raise typer.Exit(REFUSED if is_refusal else STOPPED_EARLY) from None
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None


def _say(text: str, err: bool = True) -> None:
    from distmfcc.basics.wording import printable

    _print("\n".join(map(printable, text.split("\n"))), err)


def _print(result: object, err: bool = False) -> None:
    """A terminal that is not set to UTF-8 gets escapes."""
    encoding = sys.stdout.encoding
    with suppress(OSError):
        typer.echo(str(result).encode(encoding, "backslashreplace").decode(encoding), err=err)
