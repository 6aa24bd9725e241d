import io
import itertools
import json
import logging
import multiprocessing
import os
import pickle
import socket
import tarfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import google.auth
import google.oauth2.credentials
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tensorstore
import zarr
from werkzeug import Response

import distmfcc
from distmfcc import JobError, RunError, StoreError
from distmfcc.basics.locations import shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import ClipError
from distmfcc.remote import Url, lock, reading
from distmfcc.remote.reading import exists, open_url, read_ranges, sizes_and_times
from distmfcc.sources.bucket import walk
from distmfcc.sources.entries import ReadOptions
from distmfcc.sources.folder import FolderWalk, split_glob
from distmfcc.sources.listing import list_clips
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.destination import check_not_locked, inspect_output, locked
from distmfcc.store.index import Index
from distmfcc.store.writer import FeatureArray, Leases, RowWriter
from tests.servers import SECRET, WebServer, error, only_object_store, self_signed
from tests.support import (
    assert_holds,
    assert_same_bits,
    encode,
    put,
    run_cli,
    run_job,
    run_python,
    speech,
    write_corpus,
)

AWKWARD = ["a b.wav", "café/ü.wav", "100%.wav", "%41.wav", "#1.wav", "why?.wav", "c++ & [x].wav"]
CONTENT = np.random.default_rng(0).bytes(300_000)


@pytest.fixture(scope="module")
def _service():
    with only_object_store() as server, pytest.MonkeyPatch.context() as patch:
        token = google.oauth2.credentials.Credentials(f"token-{SECRET}")
        patch.setattr(google.auth, "default", lambda scopes: (token, None))
        yield server


@pytest.fixture(autouse=True)
def service(_service):
    _service.requests, _service.fault = [], None
    return _service


@pytest.fixture
def bucket(service):
    return service.new_bucket()


@pytest.fixture(params=["s3", "gs"])
def any_bucket(service, request):
    return service.new_bucket(request.param)


@pytest.fixture
def web():
    with WebServer().running() as server:
        server.files["/a b.bin"] = CONTENT
        yield server


@pytest.fixture
def quick_locks(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)


def read(url, offset=-1, size=0):
    (result,) = read_ranges([(url, offset, size)])
    return result


def failing_first(times, answer):
    """For each method and path."""
    seen = Counter()

    def fault(request, serve):
        seen[request.method, request.full_path] += 1
        return answer(serve) if seen[request.method, request.full_path] <= times else None

    return fault


def slow_down(serve):
    return error(503, "SlowDown")


def lose_the_answer(serve):
    serve()
    return error(503, "SlowDown")


def test_urls_of_stores():
    url = Url("S3://bucket/a b/%41#?/")
    assert str(url / "c") == "s3://bucket/a b/%41#?/c"
    assert {pickle.loads(pickle.dumps(url))} == {(url / "c").parent}
    for text, message in {
        f"s3://id:a/{SECRET}@bucket/x": "no credentials",
        f"s3://bucket/x?X-Amz-Signature={SECRET}": "no signature",
        f"https://host/x?{SECRET}": "Give a folder, s3:// or gs://",
        "s3:///x": "no bucket",
        "gs://bucket/a//b": "Leave that out",
    }.items():
        with pytest.raises(ValueError, match=message) as caught:
            Url(text)
        assert SECRET not in str(caught.value)


def test_what_is_shown_of_a_url():
    for url, expected in {
        f"s3://id:a/{SECRET}@bucket/why?.wav": "s3://bucket/why?.wav",
        f"https://me@work:{SECRET}@host:8/a@b.wav?{SECRET}": "https://host:8/a@b.wav",
        f"https://host?mail=a@{SECRET}": "https://host",
        "http://[::1]:8/a@b.wav": "http://[::1]:8/a@b.wav",
        "https://host:8/a@b.wav": "https://host:8/a@b.wav",
    }.items():
        assert shown(url) == expected


def test_awkward_keys_are_literal(any_bucket):
    urls = [any_bucket.put(f"in/{key}", key.encode()) for key in AWKWARD]
    assert [bytes(each) for each in read_ranges((url, -1, 0) for url in urls)] == [
        key.encode() for key in AWKWARD
    ]
    runs = list(walk(f"{any_bucket.url}/in", "", Counter()))
    assert [run.folder + name for run, _ in runs for name in run.names] == sorted(urls)
    listed = np.concatenate([status for _, status in runs], axis=1)
    assert listed.tolist() == sizes_and_times(Packed.of(sorted(urls))).tolist()
    assert listed[0].tolist() == [len(key.encode()) for key in sorted(AWKWARD)]
    assert abs(listed[1] / 1e9 - time.time()).max() < 600


def test_ranges_come_in_order_through_503s(service, any_bucket):
    url = any_bucket.put("a", CONTENT)
    service.fault = failing_first(3, slow_down)
    spans = [(offset, 1000) for offset in range(0, 300_000, 5000)]
    spans += [(299_990, 100), (300_000, 5), (7, 0)]
    results = read_ranges((url, offset, size) for offset, size in spans)
    assert list(map(bytes, results)) == [CONTENT[offset:][:size] for offset, size in spans]


def test_who_is_to_blame(service, any_bucket):
    url, gone = any_bucket.put("a", b"abc"), f"{any_bucket.url}/gone"
    assert (exists(url), exists(gone), exists(any_bucket.url)) == (True, False, False)
    assert "no such object" in str(read(gone))

    service.fault = lambda *_: error(403, "AccessDenied")
    assert isinstance(read(url), ClipError)
    assert "access is denied (HTTP 403 AccessDenied)" in str(read(url))
    assert sizes_and_times(Packed.of([url, gone] * 10)).tolist() == [[0] * 20] * 2

    for status, code in [(503, "SlowDown"), (400, "ExpiredToken"), (403, "InvalidAccessKeyId")]:
        service.fault = lambda *_, answer=(status, code): error(*answer)
        with pytest.raises(RunError, match=f"HTTP {status} {code}") as stopped:
            read(url)
        with pytest.raises(JobError, match=f"^input: {url} cannot be read: .*{status}") as refused:
            sizes_and_times(Packed.of([url]))
        assert SECRET not in f"{stopped.value} {refused.value}"


def test_no_such_bucket_or_scheme():
    for url, message in {
        "s3://no-bucket/audio": "there is no such bucket",
        "ftp://127.0.0.1/a.wav": "ftp:// is not supported",
        f"s3://id:{SECRET}@bucket/a": "^input: s3://bucket/a .* no credentials",
    }.items():
        with pytest.raises(JobError, match=message):
            list(walk(url, "", Counter()))


def test_listings_go_page_by_page_and_spare_requests(service, any_bucket):
    keys = [f"in/{number % 3}/{number:02d}.wav" for number in range(40)]
    urls = [any_bucket.put(key, bytes(size)) for size, key in enumerate(keys, 1)]
    urls.insert(20, f"{any_bucket.url}/in/1/gone.wav")

    def short_pages(request, serve):
        if "list-type" in request.args:
            request.environ["QUERY_STRING"] += "&max-keys=7"
            request.environ["RAW_URI"] += "&max-keys=7"

    service.fault, service.requests = short_pages, []
    assert sizes_and_times(Packed.of(urls))[0].tolist() == [*range(1, 21), 0, *range(21, 41)]
    assert sum("list-type" in request.args for request in service.requests) == 6
    assert len(service.requests) < 10
    runs = walk(f"{any_bucket.url}/in/", "", Counter())
    assert [f"in/{run.prefix}{name}" for run, _ in runs for name in run.names] == sorted(keys)

    service.fault = lambda request, _: "list-type" in request.args and error(403, "AccessDenied")
    assert sizes_and_times(Packed.of(urls[:14]))[0].tolist() == list(range(1, 15))


def test_a_prefix_gives_what_a_folder_does(bucket, tmp_path):
    names = "a.wav a-b/c.wav a/b.flac a/b/c.wav a/.d.wav a0.wav .git/e.wav t-1/f.wav t-2/g/h.flac "
    names += "take[1]/i.wav take1/j.wav out/zarr.json outer/k.wav"
    globs = "a a.wav * **/*.flac t-* t-?/*.wav take[1] take[1]/*.wav .git* */b/"
    for name in names.split():
        put(tmp_path / "in" / name, b"x")
    url = bucket.upload(tmp_path / "in", "in")
    for marker in ("in/", "in/a/", "in/a", "in/empty/"):
        bucket.put(marker)
    for glob in ["", *globs.split()]:
        here, there = Counter(), Counter()
        root, pattern = split_glob(tmp_path / "in" / glob)
        expected = FolderWalk(pattern, tmp_path / "in/out", here).files(root)
        ids = [run.prefix + name for run in expected for name in run.names]
        runs = walk(f"{url}/{glob}", f"{url}/out", there)
        assert ids
        assert ([run.prefix + name for run, _ in runs for name in run.names], there) == (ids, here)
    with pytest.raises(JobError, match="there is nothing at"):
        list(walk(f"{url}/missing/*.wav", "", Counter()))


def test_a_prefix_has_librispeechs_labels(bucket):
    for chapter in ("19/198/19-198", "26/495/26-495"):
        bucket.put(f"in/{chapter}-0000.flac", b"x")
        bucket.put(f"in/{chapter}.trans.txt", f"{chapter[7:]}-0000 OF {chapter[3:6]}".encode())
    for glob in ("", "/*/*/*.flac"):
        columns = list_clips([f"{bucket.url}/in{glob}"], "auto", ReadOptions(), "").clips.columns
        assert [*columns["text"], *columns["speaker"]] == [b"OF 198", b"OF 495", b"19", b"26"]


def test_a_key_that_cannot_be_listed_is_refused_and_can_be_read(bucket):
    url = bucket.put("in/a//b.wav", b"abc")
    with pytest.raises(JobError, match="a key there has `//`"):
        list(walk(f"{bucket.url}/in", "", Counter()))
    assert bytes(read(url)) == b"abc"


def test_profiles_regions_and_public_buckets(service, monkeypatch, tmp_path):
    named, public, closed = (service.new_bucket() for _ in range(3))
    urls = [each.put("a", b"abc", ACL="public-read") for each in (named, public, closed)]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    with pytest.raises(JobError, match=r"no AWS credentials.*AWS_SKIP_SIGNATURE=true"):
        exists(urls[2])

    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert bytes(read(urls[1])) == b"abc"
    assert "Authorization" not in service.requests[-1].headers

    profile = b"[profile lab]\naws_access_key_id = lab\naws_secret_access_key = dummy\n"
    monkeypatch.setenv("AWS_CONFIG_FILE", str(put(tmp_path / "config", profile)))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    monkeypatch.delenv("AWS_SKIP_SIGNATURE")
    moved = Response(status=301, headers={"x-amz-bucket-region": "eu-north-1"})
    service.fault = lambda request, _: request.path == f"/{named.name}" and moved
    assert bytes(read(urls[0])) == b"abc"
    credential = service.requests[-1].headers["Authorization"]
    assert "Credential=lab/" in credential
    assert "/eu-north-1/s3/" in credential


def test_files_seek_and_read_ahead(service, bucket, web):
    plain = WebServer()
    plain.files, plain.is_plain = web.files, True
    with plain.running():
        for url in (bucket.put("a", CONTENT), f"{web.url}/a b.bin", f"{plain.url}/a%20b.bin"):
            with open_url(url) as file:
                assert b"".join(file) == CONTENT
                assert file.seek(-8, os.SEEK_END) == len(CONTENT) - 8
                for offset in (299_000, 5, 70_000, 400_000):
                    file.seek(offset)
                    assert file.read(2000) == CONTENT[offset:][:2000]
        assert len(plain.requests) == 1
        assert sizes_and_times(Packed.of([url])).tolist() == [[1], [0]]
        assert bytes(read(url, 10, 5)) == CONTENT[10:15]
    assert len(web.requests) < 6
    web.files["/empty"] = b""
    for url in (bucket.put("empty"), f"{web.url}/empty"):
        with open_url(url) as file:
            assert file.read() == b""
    with pytest.raises(FileNotFoundError, match="no such object"):
        open_url(f"{web.url}/gone")


def test_links_are_sent_as_given_and_never_shown(web, caplog):
    caplog.set_level(logging.DEBUG)
    query = f"Signature={SECRET}%2F%3D+x&path=a/b"
    url = web.url.replace("//", f"//me:{SECRET}%40@") + f"/a%20b.bin?{query}"
    web.fault = failing_first(2, slow_down)
    assert sizes_and_times(Packed.of([url])).tolist() == [[len(CONTENT)], [10**18]]
    ((run, _),) = walk(url, "", Counter())
    assert run.names == [f"a%20b.bin?{query}"]

    cut_short = Response(iter([b"abc"]), headers={"Content-Length": "300000"})
    web.fault = failing_first(1, lambda _: cut_short)
    assert bytes(read(url)) == CONTENT
    assert web.requests[-1].query_string.decode() == query
    assert web.requests[-1].authorization.password == f"{SECRET}@"

    web.fault = lambda *_: error(403, "AccessDenied")
    assert sizes_and_times(Packed.of([url])).tolist() == [[0], [0]]
    said = [read(url)]
    web.fault = lambda *_: error(500, "InternalError")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"http://me:{SECRET}@127.0.0.1:{unheard.getsockname()[1]}/a?{query}"
        for link, message in {url: "keeps failing", closed: "connection was refused"}.items():
            with pytest.raises(RunError, match=message) as caught:
                read(link)
            said.append(caught.value)
    assert SECRET not in f"{said} {caplog.text}"


def test_https_and_redirects(web, tmp_path, monkeypatch):
    tls = self_signed(tmp_path / "certificate.pem")
    with WebServer().running(tls) as untrusted, pytest.raises(JobError, match="not trusted"):
        exists(f"{untrusted.url}/a")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    with WebServer().running(tls) as front:
        front.fault = lambda *_: Response(status=302, headers={"Location": f"{web.url}/a%20b.bin"})
        assert bytes(read(front.url.replace("//", f"//me:{SECRET}@"), 5, 9)) == CONTENT[5:14]
    assert "Authorization" not in web.requests[-1].headers


def test_requests_overlap_and_their_bytes_are_bounded(monkeypatch):
    monkeypatch.setattr(reading, "_read", lambda *_: b"")
    for size, fewest, most in [(1000, 24, 100), (8 << 20, 2, 5)]:
        asked = itertools.count()
        next(read_ranges(("", 0, size) for _ in asked))
        assert fewest <= next(asked) <= most


def write_store(place, clips):
    with locked(place) as check:
        builder = StoreBuilder(place, {"features": {}}, 256, check)
        builder.begin([])
        array = FeatureArray(place)
        array.write(array.lease(3), clips[0][:3])  # by a task that never finished
        writer = RowWriter(array)
        places = [writer.add(clip) for clip in clips]
        writer.finish()
        ids, starts = Packed.of(map(str, range(len(clips)))), [each.start for each in places]
        columns = {"start": np.array(starts), "length": np.array(list(map(len, clips)))}
        builder.commit(Index({"id": ids} | columns))
    return distmfcc.open(str(place))


def random_clips(*lengths):
    return [np.random.default_rng(length).random((length, 256), np.float32) for length in lengths]


def test_a_store_in_a_bucket_has_the_bytes_of_a_local_one(service, any_bucket, tmp_path):
    clips, prefix = random_clips(5, 0, 700), "odd #1 %20?.zarr"
    write_store(tmp_path / "local", clips)
    store = write_store(Url(f"{any_bucket.url}/{prefix}"), clips)
    contents = any_bucket.contents(f"{prefix}/")
    files = {path: path.read_bytes() for path in (tmp_path / "local").rglob("*") if path.is_file()}
    leases = {"features/c/0/lease": b"", "features/c/1/lease": b""}
    assert {str(path.relative_to(tmp_path / "local")): files[path] for path in files} | leases == (
        contents
    )
    for key, content in contents.items():
        put(tmp_path / "copy" / key, content)
    for each in (store, pickle.loads(pickle.dumps(store)), distmfcc.open(tmp_path / "copy")):
        for stored, clip in zip(each, clips, strict=True):
            assert_same_bits(stored, clip)
    service.requests = []
    assert_same_bits(store[2], clips[2])
    assert len(service.requests) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_lost_answers_do_no_harm_and_other_libraries_read_the_bucket(service, bucket):
    from obstore.store import S3Store

    (clip,) = random_clips(100)
    fault, leases = failing_first(1, lose_the_answer), itertools.count()
    service.fault = lambda request, serve: (
        not (request.path.endswith("lease") and next(leases) > 1) and fault(request, serve)
    )
    assert_same_bits(write_store(Url(f"{bucket.url}/out"), [clip])[0], clip)
    service.fault = None
    assert bucket.keys("out/lock") == []

    objects = S3Store(bucket.name, prefix="out", client_options={"allow_http": True})
    group = zarr.open_group(zarr.storage.ObjectStore(objects, read_only=True), mode="r")
    start = int(group[group.attrs["index"]]["start"][0])
    assert_same_bits(group["features"][start : start + 100], clip)
    kvstore = {"driver": "s3", "bucket": bucket.name, "path": "out/features/"}
    kvstore |= {"endpoint": service.url, "aws_region": "us-east-1"}
    kvstore |= {"aws_credentials": {"type": "environment"}}
    features = tensorstore.open({"driver": "zarr3", "kvstore": kvstore}).result()
    assert_same_bits(features[start : start + 100].read().result(), clip)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_reader_survives_a_fork(any_bucket):
    clips = random_clips(5, 200)
    store = write_store(Url(f"{any_bucket.url}/é +%.zarr"), clips)
    assert_same_bits(store[0], clips[0])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_bits(pool.apply_async(store.__getitem__, ["1"]).get(60), clips[1])
    assert_same_bits(store[1], clips[1])


def test_only_a_sound_store_opens_or_is_written_over(service, bucket):
    store = write_store(Url(f"{bucket.url}/out"), random_clips(5))
    bucket.client.delete_object(Bucket=bucket.name, Key="out/features/c/1/0")
    with pytest.raises(StoreError, match="is damaged: there is no such object"):
        store[0]
    bucket.put("other/notes.txt", b"x")
    for name, message in {"other": "is not a distmfcc store", "ou": "does not exist"}.items():
        with pytest.raises(StoreError, match=message):
            distmfcc.open(f"{bucket.url}/{name}")
    for name, message in {"other": r"\(notes.txt\)", "other/notes.txt": "is not a folder"}.items():
        with pytest.raises(JobError, match=message):
            inspect_output(Url(f"{bucket.url}/{name}"), {})
    service.fault = lambda *_: error(403, "InvalidAccessKeyId")
    with pytest.raises(StoreError, match="cannot be read: the credentials were refused"):
        distmfcc.open(f"{bucket.url}/out")


def test_no_shard_is_leased_twice(any_bucket):
    place = Url(f"{any_bucket.url}/out")
    rivals = [Leases(place) for _ in range(3)]

    def take(turn):
        first = rivals[turn % 3].take(1 + turn % 2)
        return range(first, first + 1 + turn % 2)

    with ThreadPoolExecutor(6) as pool:
        shards = [shard for lease in pool.map(take, range(12)) for shard in lease]
    assert len(set(shards)) == len(shards)
    assert Leases(place).take(1) > max(shards)


@pytest.mark.usefixtures("quick_locks")
def test_a_live_job_keeps_others_out(any_bucket):
    place = Url(f"{any_bucket.url}/out")
    with locked(place) as check:
        with pytest.raises(JobError, match="another job is writing"):
            check_not_locked(place)
        with pytest.raises(JobError, match="another job is writing"), locked(place):
            pass
        check()
    check_not_locked(place)
    assert any_bucket.keys() == []


def test_a_silent_job_loses_its_lock_and_cannot_commit(any_bucket, monkeypatch):
    place = Url(f"{any_bucket.url}/out")
    monkeypatch.setattr(lock.Lock, "_beat_until", lambda *_: None)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "DEAD_SECONDS", 0.1)
    with locked(place) as silent, locked(place) as heir:
        columns = {"start": np.array([0]), "length": np.array([0])}
        with pytest.raises(RunError, match="Another job took over"):
            StoreBuilder(place, {}, 1, silent).commit(Index(columns))
        heir()
    assert any_bucket.keys() == []


@pytest.mark.parametrize("header", ["HTTP_IF_NONE_MATCH", "HTTP_IF_MATCH"])
def test_a_service_that_ignores_conditions_is_refused(service, bucket, header):
    service.fault = lambda request, _: request.environ.pop(header, None) and None
    with pytest.raises(JobError, match="ignores the conditions"), locked(Url(f"{bucket.url}/out")):
        pass
    assert bucket.keys() == []


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    samples = write_corpus(folder, 6)
    for number, name in enumerate(AWKWARD[:5]):
        samples[name] = speech(2000 + number)
        put(folder / name, encode(samples[name]))
    return folder, dict(sorted(samples.items()))


def as_folder(bucket, folder, ids):
    return bucket.upload(folder, "in")


def as_manifest(bucket, folder, ids):
    bucket.upload(folder, "in/audio")
    rows = "".join(f"{each}\taudio/{each}\n" for each in ids)
    return bucket.put("in/list.tsv", f"id\tpath\n{rows}".encode())


def as_tar(bucket, folder, ids):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for each in ids:
            archive.add(folder / each, each)
    bucket.put("in/shard-0.tar", content.getvalue())
    return f"{bucket.url}/in/shard-*.tar"


def as_parquet(bucket, folder, ids):
    audio = [{"bytes": (folder / each).read_bytes(), "path": each} for each in ids]
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"audio": audio}), content, row_group_size=4)
    return bucket.put("in/train.parquet", content.getvalue())


@pytest.mark.parametrize("form", [as_folder, as_manifest, as_tar, as_parquet])
def test_jobs_from_a_bucket_to_a_bucket(service, bucket, corpus, form):
    folder, samples = corpus
    location = form(bucket, folder, samples)
    report, store = run_job(location, f"{bucket.url}/in/out.zarr")
    assert (report.ok, str(report.output)) == (True, f"{bucket.url}/in/out.zarr")
    for stored, clip in zip(store, samples.values(), strict=True):
        assert_same_bits(stored, distmfcc.extract(clip, 16_000, device="cpu"))
    assert all(source.startswith(f"{bucket.url}/in/") for source in store.sources)
    service.requests = []
    assert run_job(location, f"{bucket.url}/in/out.zarr")[0].decoded_on.total() == 0
    assert {request.method for request in service.requests} == {"GET", "HEAD"}


@pytest.mark.parametrize("form", [as_folder, as_tar])
def test_the_kernels_decode_what_comes_from_a_bucket(bucket, corpus, form, run_on, host_device):
    folder, samples = corpus
    report, store = run_on(host_device, form(bucket, folder, samples), f"{bucket.url}/out")
    assert report.decoded_on["gpu"] == len(samples)
    for stored, clip in zip(store, samples.values(), strict=True):
        np.testing.assert_allclose(stored, distmfcc.extract(clip, 16_000, device="cpu"), atol=0.01)


def test_a_cluster_keeps_every_secret(bucket, web, corpus, tmp_path):
    folder, samples = corpus
    web.files["/talk.flac"] = encode(speech(9000), "FLAC")
    web.files["/page.wav"] = b"<html>"
    host, query = web.url.replace("//", f"//me:{SECRET}@"), f"?Signature={SECRET}"
    links = "".join(f"{host}/{name}{query}\n" for name in ("gone.wav", "page.wav"))
    web.files["/links.txt"] = links.encode()
    inputs = [bucket.upload(folder, "in"), f"{host}/talk.flac{query}", f"{host}/links.txt{query}"]
    job = {"input": inputs, "output": f"{bucket.url}/out", "allow_failures": 2}
    job["cluster"] = {"workers": 2, "device": "cpu"}
    done = run_cli("submit", put(tmp_path / "job.yaml", json.dumps(job).encode()))
    assert done.returncode == 0, done.stderr
    store = distmfcc.open(job["output"])
    assert SECRET not in done.stdout + done.stderr
    assert [key for key, data in bucket.contents("out/").items() if SECRET.encode() in data] == []
    assert_holds(store, samples | {"talk.flac": speech(9000)})
    assert len(store.failures) == 2


def test_a_link_that_is_not_audio_is_refused_without_its_query(web, tmp_path):
    web.files["/page.html"] = b"<html>"
    with pytest.raises(JobError, match=r"^input: http://\S+/page.html") as caught:
        run_job(f"{web.url}/page.html?Signature={SECRET}", tmp_path / "out")
    assert SECRET not in str(caught.value)


def test_a_job_in_a_bucket_resumes_grows_and_refreshes(service, any_bucket, corpus):
    folder, samples = corpus
    location, output = any_bucket.upload(folder, "in"), f"{any_bucket.url}/out"
    service.fault = lambda request, _: "/index-1/" in request.path and error(500, "InternalError")
    with pytest.raises(RunError, match=f"Cannot write to {output}.*keeps failing"):
        run_job(location, output)
    with pytest.raises(StoreError, match="is not finished"):
        distmfcc.open(output)

    service.fault = None
    report, before = run_job(location, output)
    assert report.decoded_on.total() == 0
    assert_holds(before, samples)
    assert any_bucket.keys("out/work") == []

    any_bucket.put("in/z.wav", encode(speech(30_000)))
    report, grown = run_job(location, output)
    assert report.decoded_on.total() == 1
    assert_holds(grown, samples | {"z.wav": speech(30_000)})
    assert_same_bits(grown.mean, before.mean)

    job = distmfcc.Job(input=location, output=output, cluster={"device": "cpu"})
    distmfcc.submit(job, refresh_stats=True).result()
    mean = np.concatenate(list(grown)).mean(0, np.float64)
    np.testing.assert_allclose(distmfcc.open(output).mean, mean)

    service.requests = []
    with pytest.raises(JobError, match="holds features made with"):
        run_job(location, output, features="kaldi-fbank")
    assert {request.method for request in service.requests} == {"GET", "HEAD"}


def test_a_local_job_loads_no_library_for_the_network(corpus, tmp_path):
    code = (
        "import distmfcc, sys; job = distmfcc.Job(input=sys.argv[1], output=sys.argv[2], "
        "cluster={'device': 'cpu'}); distmfcc.submit(job).result(); print(*sys.modules)"
    )
    modules = set(run_python("-c", code, corpus[0], tmp_path / "out").stdout.split())
    assert "distmfcc.store.disk" in modules
    assert not modules & {"obstore", "botocore", "urllib3", "google.auth"}


def test_a_kaldi_directory_in_a_bucket_must_show_whether_it_has_segments(
    bucket, tmp_path, monkeypatch
):
    put(tmp_path / "data/a.wav", encode(speech(9000)))
    put(tmp_path / "data/wav.scp", b"rec a.wav\n")
    put(tmp_path / "data/segments", b"u rec 0 0.25\n")
    url, status = bucket.upload(tmp_path / "data", "train_sp0.9"), reading._status
    assert_holds(run_job(url, tmp_path / "out")[1], {"u": speech(4000)})

    def forbidding(url):
        if "segments" in url:
            raise PermissionError
        return status(url)

    monkeypatch.setattr(reading, "_status", forbidding)
    with pytest.raises(JobError, match=r"will not say whether .*segments exists"):
        run_job(url, tmp_path / "other")
