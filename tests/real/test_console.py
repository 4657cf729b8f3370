"""The console in Chromium, over an agent that works in a real Gitea."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import Locator, Page, expect

from rig.browser import browse, look, press, tab_to
from rig.gitea import OWNER, Gitea, Repo, encoded
from rig.proxy import Agent, Proxy, held, ok, refused

CONFIG = """
listen = "127.0.0.1:0"
console = "127.0.0.1:0"
approval_wait = "{wait}"

[connection.gitea]
origin = "{gitea.origin}"
ca = "{gitea.ca}"
addresses = ["127.0.0.1", "::1"]
credential.env = "REAL_SECRET"

[[agent.coder.grant]]
connection = "gitea"
read = ["contents", "issues"]
budget.requests = 20
budget.bytes = "50KB"

[[agent.coder.grant]]
connection = "gitea"
write = ["contents", "issues"]
reach = "team"
ask = "production"

[agent.support]
"""
DEPLOY = "service: checkout\nreplicas: 2\nimage: checkout:1.4\ntimeout: 5s\n"
MARKUP = "<img src=x onerror=alert(1)>"
NASTY = f"{MARKUP}\x1b[2J\x9b31m\u202egpj.exe\x07"
SPELLED = MARKUP + r"\u{1b}[2J\u{9b}31m\u{202e}gpj.exe\u{7}"
UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")


@pytest.fixture
def agent(proxy: Proxy, gitea: Gitea, request: pytest.FixtureRequest) -> Agent:
    proxy.home.mkdir()
    (proxy.home / "viewgate.toml").write_text(
        CONFIG.format(gitea=gitea, wait=getattr(request, "param", "0s"))
    )
    proxy.serve(gitea.tokens["bot"])
    proxy.env["SUDO_USER"] = "developer"
    return proxy.open_view()


@pytest.fixture
def page(proxy: Proxy, agent: Agent) -> Iterator[Page]:
    """Signed in by the link, as `oncall`."""
    [printed] = proxy.json("console", "--by", "oncall")
    with browse(printed["console"]) as page:
        page.goto(printed["link"])
        expect(page.locator("#operator")).to_have_text("oncall")
        assert "vgc_" not in page.url
        yield page


def entry(page: Page, *texts: str) -> Locator:
    found = page.locator(".entry")
    for text in texts:
        found = found.filter(has=page.locator("summary", has_text=text))
    return found.first


def nav(page: Page, name: str) -> Locator:
    return page.get_by_role("navigation", name="Pages").get_by_role("link", name=name)


def replace(agent: Agent, repo: Repo, path: str, text: str, message: str) -> httpx.Response:
    url = f"{repo.url}/contents/{quote(path)}"
    sha = ok(agent.get(url))["sha"]
    return agent.put(url, json={"content": encoded(text), "message": message, "branch": "main", "sha": sha})


@pytest.mark.parametrize("agent", ["4m"], indirect=True)
def test_by_keyboard_an_operator_watches_a_view_approves_its_write_and_traces_it(
    proxy: Proxy, gitea: Gitea, agent: Agent, page: Page
) -> None:
    public = gitea.new_repo(private=False, name="storefront")
    private = gitea.new_repo(private=True, name="checkout", files={"deploy/app.yaml": DEPLOY})
    issue = public.issue("Checkout times out", "Please raise the timeout.", user="stranger")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing was read")).to_be_visible()

    ok(agent.get(f"{public.url}/issues/{issue}"))
    expect(entry(page, "issues.get")).to_contain_text(re.compile(r"\d+ fields shown, \d+ withheld"))
    expect(entry(page, "issues.get")).to_contain_text("From here the view holds untrusted")
    ok(agent.get(f"{public.url}/contents/README.md"))
    refused(agent.get(f"{private.url}/hooks"), "not_granted")
    wanted = DEPLOY.replace("5s", "30s")
    with ThreadPoolExecutor() as pool:
        write = pool.submit(replace, agent, private, "deploy/app.yaml", wanted, "Raise the timeout")
        try:
            expect(nav(page, "Approvals")).to_have_text("Approvals 1")
            expect(page.get_by_role("list", name="Destinations")).to_contain_text("1 waiting")
            press(page, nav(page, "Approvals"))
            expect(page.locator(".added")).to_have_text("+timeout: 30s")
            expect(page.locator("section", has_text="Untrusted sources")).to_contain_text(f"issues/{issue}")
            look(page, "approvals")
            assert private.file("deploy/app.yaml") == DEPLOY
            press(page, page.get_by_role("button", name="Approve"))
            expect(page.get_by_text("Approved by oncall.")).to_be_visible()
        except BaseException:
            proxy.run("view", "close", agent.view)
            raise
        ok(write.result())
    assert private.file("deploy/app.yaml") == wanted

    second = proxy.open_view()
    ok(second.get(f"{public.url}/contents/README.md"))
    press(page, nav(page, "Views"))
    expect(page.locator("a.row").last).to_contain_text("3 of 20 requests")
    look(page, "views")
    press(page, page.locator("a.row").last)
    written = entry(page, "Write")
    expect(written).to_contain_text("bound to @3 · approved by oncall")
    look(page, "view")
    press(page, written.locator("summary").first)
    expect(written.locator("section", has_text="What it had been shown")).to_contain_text(f"issues/{issue}")
    expect(written.locator("section", has_text="Who allowed it")).to_contain_text("agent.coder.grant[1]")
    press(page, entry(page, "Refused").locator("summary").first)
    expect(entry(page, "Refused").locator(".snippet")).to_contain_text("[[agent.coder.grant]]")
    look(page, "view-opened")

    press(page, written.get_by_role("link", name="See the view as it stood at version 3"))
    expect(page.locator(".entry").first).to_contain_text("Source version")
    expect(entry(page, "Write")).to_have_count(0)
    look(page, "view-earlier")
    press(page, entry(page, "README.md").locator("summary").first)
    press(page, entry(page, "README.md").get_by_role("link", name="Which views saw this version?"))
    expect(page.locator(".tally")).to_contain_text("2 receipts, in 2 views")
    look(page, "search")

    press(page, nav(page, "Agents"))
    press(page, page.get_by_role("button", name="Stop coder"))
    page.keyboard.type("Done for today")
    look(page, "stop")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Resume coder")).to_be_focused()
    look(page, "agents")
    assert {view["state"] for view in proxy.json("view", "list")} == {"closed"}

    press(page, page.get_by_role("button", name="Sign out"))
    tab_to(page, page.get_by_label("Or paste an operator's token"))
    look(page, "sign-in")
    page.keyboard.type(proxy.run("operator", "add", "auditor").stdout)
    expect(page.locator("#operator")).to_have_text("auditor")


def test_markup_and_escapes_from_an_agent_are_shown_as_text(
    proxy: Proxy, gitea: Gitea, agent: Agent, page: Page
) -> None:
    def check(name: str, expected: str = SPELLED) -> None:
        expect(page.locator("main")).to_contain_text(expected)
        look(page, f"hostile-{name}")
        assert not UNSEEN.search(page.locator("main").text_content() or "")
        assert page.locator("main img, main script").count() == 0

    # A path can't hold all that a body or a query can.
    name = f"{MARKUP}\u202egpj.exe"
    repo = gitea.new_repo(private=True, files={name: "old\n"})
    ok(agent.get(f"{repo.url}/contents/{quote(name)}", params={NASTY: NASTY}))
    refused(agent.get(f"{repo.url}/hooks/{quote(name)}", params={"q": NASTY}), "not_granted")
    refused(agent.request("X'&`", f"https://other.localhost/{quote(name)}"), "unknown_destination")
    assert not agent.get(f"{repo.url}/contents/{quote(NASTY)}", params={"ref": NASTY}).is_success
    agent.headers["X-Note"] = MARKUP
    first = held(replace(agent, repo, name, f"{NASTY}\n", NASTY))
    branch = {"content": encoded(NASTY), "branch": NASTY, "message": NASTY}
    assert not agent.post(f"{repo.url}/contents/new", json=branch).is_success

    # What an agent calls the parts of a request is shown too.
    ref = name.replace(" ", "/")
    agent.run("git", "clone", f"{gitea.origin}/{OWNER}/{repo.name}.git", "clone")
    agent.run(
        "git", "-C", "clone", "push", "origin", f"HEAD:refs/heads/{ref}", "HEAD:refs/tags/<b>", check=False
    )

    printed = [proxy.run("approvals").stdout, proxy.run("approvals", first).stdout]
    assert all(f"+{SPELLED}" in text for text in printed)
    for receipt in proxy.json("log", "--decision", "held") + proxy.json("log", "--decision", "refused"):
        drafted = proxy.run("allow", receipt["receipt"], check=False)
        printed.append(drafted.stdout + drafted.stderr)

    nav(page, "Approvals").click()
    check("approvals", f"+{SPELLED}")
    page.get_by_label("Reason for a denial").fill(NASTY)
    page.get_by_role("button", name="Deny").click()
    expect(page.get_by_text("Denied by oncall.")).to_be_visible()
    refused(replace(agent, repo, name, f"{NASTY}\n", NASTY), "approval_denied")
    assert repo.file(quote(name)) == "old\n"

    for title in ("Search", "Views"):
        nav(page, title).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        if title == "Views":
            page.locator("a.row").click()
        expect(entry(page, "unknown_destination")).to_be_visible()
        for _ in range(2):
            page.locator("details").evaluate_all("all => all.forEach((details) => (details.open = true))")
            expect(page.locator(".raw")).to_have_count(page.locator(".entry > details").count())
        check(title.lower())
        expect(page.locator("main")).to_contain_text(ref.replace("\u202e", r"\u{202e}"))

    page.get_by_role("button", name="Close view").click()
    page.get_by_role("dialog").get_by_role("button", name="Close view").click()
    expect(page.get_by_text("Closed by oncall")).to_be_visible()
    expect(page.locator(".named")).to_contain_text("closed")
    page.keyboard.press("/")
    page.get_by_label("Resource, URL or receipt").fill(
        proxy.json("log", "--code", "approval_denied")[0]["receipt"]
    )
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Receipt")
    check("receipt")

    commands = [
        ["log", "--all"],
        ["view", "show", agent.view],
        ["view", "summary", agent.view],
        ["view", "list"],
    ]
    printed += [proxy.run(*command).stdout for command in commands]
    assert not [text for text in printed if UNSEEN.search(text)]
