"""Fetching, from a conda channel of one tiny package that the tests build themselves."""

import hashlib
import io
import json
import platform
import shutil
import socket
import subprocess
import sys
import tarfile

import pytest

from rbln_operator.testing import ClusterError, fetch_binaries

FETCH = """
import sys
from rbln_operator.testing import fetch_binaries
print(fetch_binaries(["hello"], ["hello"], channel=sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.delenv("RBLN_OPERATOR_BINARIES", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def channel(tmp_path):
    noarch = tmp_path / "channel" / "noarch"
    noarch.mkdir(parents=True)
    index = {"name": "hello", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/hello", "path_type": "hardlink"}]}
    files = {
        "bin/hello": "#!/bin/sh\necho hello\n",
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps(paths),
    }
    package = noarch / "hello-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    record = index | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    (noarch / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    return noarch.parent.as_uri()


def fetch(channel):
    return fetch_binaries(["hello"], ["hello"], channel=channel)


def fetch_in_a_process(channel):
    return subprocess.Popen(
        [sys.executable, "-c", FETCH, channel],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def refusal(channel):
    with pytest.raises(ClusterError) as caught:
        fetch(channel)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_processes_that_ask_at_once_fetch_once_and_later_ones_need_no_channel(channel, tmp_path):
    fetchers = [fetch_in_a_process(channel) for _ in range(2)]
    folders, notices = zip(*(fetcher.communicate() for fetcher in fetchers), strict=True)
    shutil.rmtree(tmp_path / "channel")

    folder = fetch(channel)

    assert set(folders) == {f"{folder}\n"}
    assert "".join(notices) == f"Fetching hello from {channel} into {folder.parent}\n"
    assert subprocess.check_output([folder / "hello"]) == b"hello\n"


def test_an_install_that_never_finished_is_done_again(channel):
    folder = fetch(channel)
    (folder.parent / ".complete").unlink()
    (folder / "hello").write_text("#!/bin/s")

    assert subprocess.check_output([fetch(channel) / "hello"]) == b"hello\n"


def test_a_download_ends_when_the_process_that_wanted_it_is_killed():
    with socket.create_server(("127.0.0.1", 0)) as silent_channel:
        silent_channel.settimeout(60)
        with fetch_in_a_process(f"http://127.0.0.1:{silent_channel.getsockname()[1]}/c") as fetcher:
            try:
                connection, _ = silent_channel.accept()
            finally:
                fetcher.kill()
        with connection:
            connection.settimeout(20)
            while connection.recv(4096):
                pass
            assert connection.recv(1) == b""


def test_a_failed_fetch_names_the_cure_and_leaves_nothing_in_the_way(channel, tmp_path, cache):
    package = tmp_path / "channel" / "noarch" / "hello-1-0.tar.bz2"
    whole = package.read_bytes()
    package.write_bytes(whole[:50])

    assert "set RBLN_OPERATOR_BINARIES" in refusal(channel)

    package.write_bytes(whole)
    assert (fetch(channel) / "hello").exists()
    assert list(cache.rglob("partial-*")) == []


def test_a_named_folder_is_used_as_it_is(channel, tmp_path, cache, monkeypatch):
    monkeypatch.setenv("RBLN_OPERATOR_BINARIES", str(tmp_path))
    assert f"names {tmp_path}, which has no executable hello" in refusal(channel)

    (tmp_path / "hello").touch(mode=0o755)

    assert fetch(channel) == tmp_path
    assert not cache.exists()


def test_a_cache_that_cannot_be_written_names_the_setting(channel, cache):
    cache.touch()
    assert "set XDG_CACHE_HOME" in refusal(channel)


def test_other_systems_are_told_to_bring_their_own_binaries(channel, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "only for Linux" in refusal(channel)


@pytest.mark.parametrize("module", ["rattler", "platformdirs"])
def test_a_missing_library_names_the_extra(channel, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "rbln-operator[cluster]" in refusal(channel)


def test_the_package_imports_without_the_extras():
    hide = "import sys; sys.modules.update(rattler=None, platformdirs=None, pytest=None)"
    subprocess.run([sys.executable, "-c", f"{hide}; import rbln_operator.testing"], check=True)
