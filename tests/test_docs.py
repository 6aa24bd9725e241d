"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import tarfile
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer

from distmfcc import Job
from distmfcc.cli import app
from tests.exporting import command
from tests.manual import PAGES, blocks, prose
from tests.support import ROOT, encode, put, run_job, speech

COMMANDS = typer.main.get_command(app).commands
OPTIONAL_MODULES = ("torch", "lhotse")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The example jobs, and a small corpus under each name that a page uses."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "jobs", folder / "jobs")
    data = folder / "data"
    chapter = data / "LibriSpeech/train-clean-100/103/1240"
    flac = put(chapter / "103-1240-0000.flac", encode(speech(9000), "FLAC"))
    put(chapter / "103-1240.trans.txt", b"103-1240-0000 SOME WORDS\n")
    put(data / "calls/a.wav", encode(speech(16_000).reshape(-1, 2), rate=8000))
    put(data / "calls.csv", b"file,transcript\na.wav,hello\n")
    put(data / "train/wav.scp", b"a data/calls/a.wav\n")
    labels = put(data / "shards/labels", json.dumps({"reader": "103"}).encode())
    for number in range(2):
        with tarfile.open(data / f"shards/train-{number:03d}.tar", "w") as archive:
            archive.add(flac, f"{number}.flac")
            archive.add(labels, f"{number}.json")
    labels.unlink()
    return folder


def commands_in(script):
    """The arguments of each call of distmfcc, and whether that is the program of its line."""
    for line in script.replace("\\\n", " ").replace("&&", "\n").splitlines():
        words = shlex.split(line, comments=True)
        if words and Path(words[0]).name == "distmfcc":
            yield words[1:], True
        elif words[:1] == ["docker"] and "submit" in words:
            yield words[words.index("submit") :], False


def stays_here(words):
    """Whether a job needs no GPU, bucket or scheduler, and no path outside the working folder."""
    files = [Path(word).read_text() for word in words if word.endswith(".yaml")]
    text = re.sub(r"#.*", "", "\n".join([*words, *files]))
    return not re.search(r"://|scheduler|\bgpu\b|(?<![^\s'\"=\[])[/~]", text)


def run_shell(script):
    for arguments, is_direct in commands_in(script):
        name, *rest = arguments
        assert not COMMANDS[name].make_context(name, rest).args
        if is_direct and stays_here(arguments):
            done = command(*arguments)
            assert done.exit_code == 0, (arguments, done.output)


@pytest.mark.parametrize(
    ("line", "is_run"),
    [
        ("submit jobs/corpus.yaml --output out/a.zarr", True),
        ("submit --input 'data/**/*.wav' --output a.zarr", True),
        ("submit jobs/s3.yaml", False),
        ("info gs://features/a.zarr", False),
        ("submit jobs/corpus.yaml --scheduler head:8786", False),
        ("submit jobs/corpus.yaml --device gpu", False),
        ("submit jobs/corpus.yaml --output /scratch/a.zarr", False),
        ("submit jobs/corpus.yaml --output=~/a.zarr", False),
    ],
)
def test_only_local_examples_are_run(line, is_run, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert stays_here(shlex.split(line)) == is_run


@each_page
def test_the_examples_run(page, clone, tmp_path, monkeypatch):
    """In the order of the page, whose Python blocks are one program."""
    monkeypatch.chdir(shutil.copytree(clone, tmp_path / "clone"))
    run_job("jobs/audio", "out/corpus.zarr")
    examples = blocks(page.read_text())
    program = "".join(text for language, text in examples if language == "python")
    missing = [name for name in OPTIONAL_MODULES if name in program and not find_spec(name)]
    assert "://" not in program
    names = {}
    for language, text in examples:
        assert language in ("sh", "yaml", "python", "text", "json"), text
        if language == "sh":
            run_shell(text)
        elif language == "yaml":
            Job.from_yaml(put(Path("job.yaml"), text.encode()))
            run_shell("distmfcc submit job.yaml")
        elif language == "python" and not missing:
            exec(compile(text, page.name, "exec"), names)
    if missing:
        pytest.skip(f"the Python examples of {page.name} need {' and '.join(missing)}")


def test_ci_runs_the_test_command_of_the_readme():
    [line] = [text for _, text in blocks(PAGES[0].read_text()) if "pytest" in text]
    assert line.strip() in (ROOT / ".ci/run").read_text()


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_found(folder, link, own=None):
    name, _, anchor = link.partition("#")
    file = folder / name if name else own
    return file.is_file() and (not anchor or anchors_of(file).count(anchor) == 1)


@each_page
def test_links_lead_to_a_file_and_one_heading(page):
    links = [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]
    assert links
    assert [link for link in links if not is_found(page.parent, link, page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", prose(PAGES[0]), re.MULTILINE)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]


def test_the_pages_that_the_code_names_exist():
    folders = ("distmfcc", "kernels", "benchmarks", "docker", "examples", "jobs")
    files = [file for name in folders for file in (ROOT / name).rglob("*") if file.is_file()]
    named = {
        (str(file), link.decode())
        for file in files
        if "__pycache__" not in file.parts
        for link in re.findall(rb"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_bytes())
    }
    assert named
    assert [(file, link) for file, link in named if not is_found(ROOT, link)] == []
