"""The command line. Each command imports what it needs, so that `--help` is quick."""

import gc
import os
import re
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from distmfcc.basics.importing import run_as_own_program, without_collections
from distmfcc.commands import store_commands
from distmfcc.commands.statuses import INTERRUPTED, REFUSED, STOPPED_EARLY, TOO_MANY_FAILURES
from distmfcc.errors import JobError, as_user_error
from distmfcc.version import __version__

if TYPE_CHECKING:
    from distmfcc.job import Job

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
app.add_typer(store_commands.app)

_WITH_STRAYS = {"allow_extra_args": True}
"""They are refused later, with the likely cause."""

_signals: list[int] = []
"""Those that have come. A library that is interrupted as it loads may raise any error instead."""


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"distmfcc {__version__}")
        raise typer.Exit


@app.callback()
def _distmfcc(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Turn an audio corpus into a Zarr store of MFCC or log-mel features."""


JobFile = Annotated[Path | None, typer.Argument(metavar="JOB", help="A YAML job file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="PATH",
        help="A folder, quoted glob, manifest, archive or URL. May be repeated.",
    ),
]
Output = Annotated[
    str | None,
    typer.Option("--output", "-o", metavar="PATH", help="The folder or URL of the store."),
]
Preset = Annotated[str | None, typer.Option(help="The features. See `distmfcc presets`.")]
Device = Annotated[str | None, typer.Option(help="auto, gpu or cpu.")]
SampleRate = Annotated[int | None, typer.Option(help="The rate to resample to, in Hz.")]
Format = Annotated[
    str | None, typer.Option(help="folder, kaldi, lhotse, nemo, csv, list, tar or parquet.")
]
Dtype = Annotated[str | None, typer.Option(help="Of stored values: float32, float16 or uint8.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any option of a job file, as in ids=stem or features.mel.bands=64. May be repeated.",
    ),
]
Append = Annotated[bool, typer.Option("--append", help="Add this input to another input's store.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Delete the store and make it again.")]


@app.command(context_settings=_WITH_STRAYS)
def submit(
    context: typer.Context,
    job_file: JobFile = None,
    inputs: Inputs = None,
    output: Output = None,
    preset: Preset = None,
    device: Device = None,
    sample_rate: SampleRate = None,
    format: Format = None,
    dtype: Dtype = None,
    settings: Settings = None,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a running Dask cluster to join.")
    ] = None,
    append: Append = False,
    overwrite: Overwrite = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Drop the stored clips whose source has gone.")
    ] = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Check the whole store, and redo damaged clips.")
    ] = False,
    refresh_stats: Annotated[
        bool, typer.Option("--refresh-stats", help="Gather an existing store's statistics anew.")
    ] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Say where the time went.")] = False,
) -> None:
    """Run a job. Options replace those of the job file.

    Exit status: 0 done, 1 done with too many failed clips, 2 refused, 3 stopped early.
    """
    run = None
    try:
        with without_collections():
            from distmfcc import run as runs
            from distmfcc.commands.display import Display
        display = Display()
        given = _overrides(inputs, output, preset, device, sample_rate, format, dtype, scheduler)
        job = _job(job_file, given, settings, context.args)
        flags = {"append": append, "overwrite": overwrite, "prune": prune, "repair": repair}
        run = runs.submit(job, None, say=display.say, refresh_stats=refresh_stats, **flags)
        display.follow(run)
        report = run.result()
    except (Exception, KeyboardInterrupt) as error:
        if isinstance(error, Exception) and not _signals:
            _fail(error, job_file)
        if run:
            run.cancel()
        with suppress(OSError):
            typer.echo("Interrupted. Run the same command again to go on from here.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    with suppress(OSError):
        typer.echo(report)
        if profile and report.profile:
            typer.echo(report.profile)
    raise typer.Exit(0 if report.ok else TOO_MANY_FAILURES)


@app.command(context_settings=_WITH_STRAYS)
def plan(
    context: typer.Context,
    job_file: JobFile = None,
    inputs: Inputs = None,
    output: Output = None,
    preset: Preset = None,
    device: Device = None,
    sample_rate: SampleRate = None,
    format: Format = None,
    dtype: Dtype = None,
    settings: Settings = None,
    append: Append = False,
    overwrite: Overwrite = False,
) -> None:
    """Show a job's clips, hours, formats, size and problems, and write nothing.

    It needs no --output; with one, it also checks that.

    Exit status: 0 ready, 1 too many clips would fail, 2 the job would be refused.
    """
    with without_collections():
        from dataclasses import replace
        from tempfile import gettempdir

        from distmfcc.planning import preview

    try:
        given = _overrides(inputs, output, preset, device, sample_rate, format, dtype)
        nowhere = Path(gettempdir(), os.urandom(8).hex())
        job = _job(
            job_file, given if job_file else {"output": nowhere} | given, settings, context.args
        )
        found = preview.plan_job(job, append=append, overwrite=overwrite)
    except Exception as error:
        _fail(error, job_file)
    typer.echo(replace(found, output="") if job.output == nowhere else found)
    too_many = found.failure_count > job.allow_failures
    raise typer.Exit(REFUSED if found.refusals else TOO_MANY_FAILURES * too_many)


@app.command()
def presets(
    name: Annotated[str | None, typer.Argument(help="A preset to print in full, as YAML.")] = None,
) -> None:
    """List the presets, or print one."""
    from distmfcc.commands import catalogue

    try:
        typer.echo(catalogue.listing() if name is None else catalogue.as_yaml(name))
    except ValueError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(REFUSED) from None


@app.command()
def doctor() -> None:
    """Show the GPUs, the driver and the decoders, and run a kernel."""
    from distmfcc.commands.doctor import examine

    raise typer.Exit(0 if examine(typer.echo) else 1)


def main() -> None:
    def interrupt(number: int, _: object) -> None:
        _signals.append(number)
        raise KeyboardInterrupt

    run_as_own_program()
    try:
        signal.signal(signal.SIGTERM, interrupt)  # a batch system's Ctrl-C
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, interrupt)
        app(prog_name="distmfcc")
    except (Exception, KeyboardInterrupt):
        if not _signals:
            raise
        raise SystemExit(INTERRUPTED) from None
    finally:
        gc.freeze()  # spares the interpreter its last collections


def _overrides(
    inputs: list[str] | None,
    output: str | None,
    preset: str | None,
    device: str | None,
    sample_rate: int | None,
    format: str | None,
    dtype: str | None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    return _given(
        input=inputs,
        output=output,
        format=format,
        features=preset,
        cluster=_given(device=device, scheduler=scheduler) or None,
        audio=_given(sample_rate=sample_rate) or None,
        store=_given(dtype=dtype) or None,
    )


def _job(
    job_file: Path | None, overrides: dict[str, Any], settings: list[str] | None, strays: list[str]
) -> "Job":
    from distmfcc.job import Job, overridden

    if strays:
        raise JobError(
            "Only a job file may be given without a flag. Give each input its own --input and the "
            "store --output, and put a glob or a path with spaces in quotes."
        )
    if settings:
        from distmfcc.job_file import parse_setting

        overrides = overrides | dict(map(parse_setting, settings))
    if job_file:
        return Job.from_yaml(job_file, **overrides)
    if not {"input", "output"} <= set(overrides):
        raise JobError("Give a job file, or both --input and --output. A plan needs only --input.")
    return Job(**overridden({}, overrides))


def _as_flag(message: str) -> str:
    """A message's way out is written as for a job file."""
    from distmfcc.job import Job

    found = re.search(rf"`({'|'.join(Job.model_fields)})(?:: ([^`]*[^`:]))?`", message)
    setting = found and shlex.quote(f"{found[1]}={found[2] or 'VALUE'}")
    return f" With no job file, that is --set {setting}" if setting else ""


def _fail(error: Exception, job_file: Path | None) -> NoReturn:
    """Python's own status, 1, would mean a readable store."""
    from distmfcc.commands.display import Display

    is_of_flags = isinstance(error, JobError) and not job_file
    Display().say(f"Error: {as_user_error(error)}{_as_flag(str(error)) if is_of_flags else ''}")
    raise typer.Exit(REFUSED if isinstance(error, JobError) else STOPPED_EARLY) from None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
