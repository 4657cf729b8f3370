"""`learn` on a piece of work with real git and real Gitea."""

from collections.abc import Iterator

import pytest

from rig import gitea as gitea_server
from rig.git import Clone
from rig.gitea import OWNER, Gitea, Repo, encoded
from rig.proxy import Agent, Proxy, ok, refused
from rig.system import Root

# git-lfs sends nothing for plain `localhost` to a proxy.
HOST = "forge.localhost"


@pytest.fixture(scope="module")
def gitea(root: Root) -> Iterator[Gitea]:
    with gitea_server.start(root, HOST) as server:
        yield server


def fix_an_issue(agent: Agent, origin: str, repo: Repo, name: str) -> Clone:
    number, api, branch = repo.issue(name), f"{origin}/api/v1{repo.path}", f"fix/{name}"
    ok(agent.get(f"{origin}/api/v1/user"))
    ok(agent.get(f"{api}/issues"))
    ok(agent.get(f"{api}/issues/{number}"))
    work = Clone.of(agent, f"{origin}/{OWNER}/{repo.name}.git", name=name)
    work.commit(f"src/{name}.c")
    work.push(f"HEAD:refs/heads/{branch}")
    ok(agent.get(f"{api}/contents/README.md", params={"ref": branch}))
    ok(agent.put(f"{api}/contents/README.md", json={"branch": branch, "content": encoded(name)}))
    ok(agent.post(f"{api}/pulls", json={"title": name, "head": branch, "base": "main"}))
    ok(agent.post(f"{api}/issues/{number}/comments", json={"body": f"Fixed in {branch}"}))
    assert repo.file("README.md", branch) == name
    return work


def test_the_same_work_passes_and_a_neighbouring_repository_is_refused(proxy: Proxy, gitea: Gitea) -> None:
    repo, neighbour = (gitea.new_repo(private=True, files={"README.md": "Hello\n"}) for _ in range(2))
    neighbour.issue("Salaries")
    origin, secret = gitea.origin.replace("localhost", HOST), gitea.tokens["bot"]
    anything = {"read": ["*"], "write": ["*"], "reach": "broad"}
    fix_an_issue(proxy.start(origin, gitea.ca, anything, pack="gitea", secret=secret), origin, repo, "first")
    proxy.stop()

    learned = proxy.run("learn", "--whole").stdout
    print(learned)
    assert learned.count("[[agent.coder.grant]]") == 3
    (proxy.home / "viewgate.toml").write_text(learned)
    proxy.run("check")
    [counts] = proxy.json("replay")
    assert counts["unchanged"] == counts["requests"] > 10

    proxy.log.unlink()
    proxy.serve(secret)
    agent = proxy.open_view()
    work = fix_an_issue(agent, origin, repo, "second")
    assert repo.pull_heads() == ["fix/first", "fix/second"]

    work.refused("beyond_reach", "HEAD:refs/heads/main")
    api = f"{origin}/api/v1{neighbour.path}"
    with gitea.watching() as seen:
        refused(agent.get(f"{api}/issues/1"), "not_granted")
        refused(agent.post(f"{api}/issues/1/comments", json={"body": "Hello"}), "not_granted")
        assert (
            agent.run("git", "clone", f"{origin}/{OWNER}/{neighbour.name}.git", check=False).returncode != 0
        )
        refused(agent.delete(f"{origin}/api/v1{repo.path}/branches/fix/first"), "not_granted")
    assert seen == []
