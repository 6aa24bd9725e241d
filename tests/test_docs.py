"""The manual's examples run."""

import ast
import re
import shutil
from importlib.util import find_spec

import pytest

from distmfcc import Job
from tests.support import ROOT, put, run_cli, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def missing_modules(page):
    """Those that a page's examples import and that are not installed, such as PyTorch."""
    names = set()
    for node in ast.walk(ast.parse("\n".join(blocks(page, "python")))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module)
    return sorted(name for name in {name.split(".")[0] for name in names} if not find_spec(name))


def page_groups():
    """The pages that can run share one process. Each of the others is skipped by name."""
    missing = {page: ", ".join(missing_modules(page)) for page in PAGES}
    yield pytest.param([page for page in PAGES if not missing[page]], id="installed")
    for page in filter(missing.get, PAGES):
        skip = pytest.mark.skip(f"the examples of {page.name} need {missing[page]}")
        yield pytest.param([page], id=page.name, marks=skip)


@pytest.mark.parametrize("pages", list(page_groups()))
def test_the_python_examples_run(tmp_path, pages):
    shutil.copytree(ROOT / "jobs", tmp_path / "jobs")
    assert run_cli("submit", "jobs/corpus.yaml", cwd=tmp_path).returncode == 0
    examples = [block for page in pages for block in blocks(page, "python")]
    assert examples
    done = run_python("-c", "\n".join(examples), cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", [block for page in PAGES for block in blocks(page, "yaml")])
def test_the_job_file_examples_load(tmp_path, text):
    job = Job.from_yaml(put(tmp_path / "job.yaml", text.encode()), input="/a", output="/b")
    assert str(job.output) == "/b"


def test_ci_runs_the_test_command_of_the_readme():
    [command] = [block for block in blocks(PAGES[0], "sh") if "pytest" in block]
    assert command.strip() in (ROOT / ".ci/run").read_text()
