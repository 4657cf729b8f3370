import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("rig")

from rig import gitea as gitea_server  # noqa: E402
from rig import kubernetes as kubernetes_server  # noqa: E402
from rig import mock as mock_server  # noqa: E402
from rig import postgres as postgres_server  # noqa: E402
from rig import seaweed as seaweed_server  # noqa: E402
from rig import tracker as tracker_server  # noqa: E402
from rig.confined import Confined  # noqa: E402
from rig.fleet import Fleet  # noqa: E402
from rig.proxy import Proxy  # noqa: E402
from rig.system import BUILD_PATIENCE, ELSEWHERE, ROOT, Root, run, target_folder  # noqa: E402


@pytest.fixture(scope="session")
def binary(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A copy, because `cargo install` replaces the target folder's. `VIEWGATE_BINARY` skips the build."""
    if built := os.environ.get("VIEWGATE_BINARY"):
        return Path(shutil.copy(built, tmp_path_factory.mktemp("bin") / "viewgate"))
    run("cargo", "build", "--locked", cwd=ROOT, timeout=BUILD_PATIENCE)
    return Path(shutil.copy(target_folder() / "debug/viewgate", tmp_path_factory.mktemp("bin")))


@pytest.fixture(scope="session")
def root(tmp_path_factory: pytest.TempPathFactory) -> Root:
    """Signs the origins' certificates. Agents don't trust it, so one that went past the proxy would fail."""
    return Root(tmp_path_factory.mktemp("root"), "origins")


@pytest.fixture(scope="session")
def gitea(root: Root) -> Iterator[gitea_server.Gitea]:
    with gitea_server.start(root) as server:
        yield server


@pytest.fixture(scope="session")
def seaweed(root: Root) -> Iterator[seaweed_server.Seaweed]:
    with seaweed_server.start(root) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(root: Root) -> Iterator[kubernetes_server.Cluster]:
    with kubernetes_server.start(root) as server:
        yield server


@pytest.fixture(scope="session")
def postgres(root: Root) -> Iterator[postgres_server.Postgres]:
    with postgres_server.start(root) as server:
        yield server


@pytest.fixture
def fleet(binary: Path, root: Root, postgres: postgres_server.Postgres, tmp_path: Path) -> Iterator[Fleet]:
    with tracker_server.start(root, tmp_path) as tracker, ExitStack() as stack:
        yield Fleet(binary, tmp_path, stack, tracker, postgres)
    for log in tmp_path.glob("*/serve.log"):
        assert "panicked" not in log.read_text()
        assert postgres_server.PASSWORD not in log.read_text()


@pytest.fixture
def mock(root: Root, tmp_path: Path) -> Iterator[mock_server.Mock]:
    with mock_server.start(*root.issue(tmp_path, *mock_server.HOSTS, "localhost", ELSEWHERE)) as server:
        yield server


@pytest.fixture
def proxy(binary: Path, tmp_path: Path) -> Iterator[Proxy]:
    with ExitStack() as stack:
        proxy = Proxy(binary, tmp_path, stack)
        yield proxy
    assert not proxy.log.exists() or "panicked" not in proxy.log.read_text()


@pytest.fixture(scope="module")
def public_binary(binary: Path) -> Iterator[Path]:
    """pytest's folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="viewgate-bin-") as name:
        Path(name).chmod(0o755)
        copy = Path(shutil.copy(binary, name))
        copy.chmod(0o755)
        yield copy


@pytest.fixture
def confined(public_binary: Path, root: Root) -> Iterator[Confined]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="viewgate-run-"))
        yield Confined(public_binary, Path(folder), root.cert, stack)
