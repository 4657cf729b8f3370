//! Only an operator gets in, and no agent gets near.

use super::*;

/// A command that goes on running, and the first object that it prints.
async fn begin(rig: &Rig, args: &[&str]) -> (Child, Value) {
    let mut child =
        rig.command(args).arg("--json").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (child, serde_json::from_str(&line).unwrap())
}

fn secret_in(link: &Value) -> String {
    json!({ "secret": link["link"].as_str().unwrap().rsplit('/').next() }).to_string()
}

#[tokio::test]
async fn every_operation_that_is_described_needs_an_operators_token_and_a_views_will_not_do() {
    let (scene, client) = scene().await;
    let proxy = scene.agent.opened["proxy"].as_str().unwrap();
    let own = proxy.split([':', '@']).find(|part| part.starts_with("vgt_")).unwrap();
    let code = serde_json::from_str::<Value>(&secret_in(&scene.rig.json(&["console"]).await[0])).unwrap();
    let description = client.with("").get("openapi.json").await;
    let mut tried = 0;
    for (path, operations) in description["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            for token in ["", "vgo_0", own] {
                let secret = json!({ "secret": token }).to_string();
                assert_eq!(client.with(token).status(&line, &secret).await, 401, "{line}");
            }
            assert_eq!(
                client.with(code["secret"].as_str().unwrap()).status(&line, r#"{"secret":""}"#).await,
                401
            );
            tried += 1;
        }
    }
    assert!(tried > 20, "{description}");
    for reference in description.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
}

#[tokio::test]
async fn a_link_signs_in_once_and_removing_an_operator_ends_their_token_and_sessions() {
    let (scene, client) = scene().await;
    let link = secret_in(&scene.rig.json(&["console", "--by", "auditor"]).await[0]);
    let signed = client.json("POST /api/session", &link).await;
    let auditor = client.with(signed["token"].as_str().unwrap());
    assert_eq!(auditor.get("status").await["operator"], "auditor");
    assert_eq!(client.status("POST /api/session", &link).await, 401);
    assert_eq!(
        client.status("POST /api/session", &json!({ "secret": auditor.token }).to_string()).await,
        401
    );
    assert_eq!(auditor.status("DELETE /api/session", "").await, 204);
    assert_eq!(auditor.status("GET /api/status", "").await, 401);

    let signed = client.json("POST /api/session", &json!({ "secret": client.token }).to_string()).await;
    let session = client.with(signed["token"].as_str().unwrap());
    assert_eq!(scene.rig.json(&["operator", "list"]).await[0]["operator"], "oncall");
    assert!(complaint(&scene.rig, &["operator", "add", "oncall"]).await.contains("has a token already"));
    assert!(complaint(&scene.rig, &["operator", "add", "a\x1b[2J"]).await.contains("an operator's name is"));
    let stored = scene.rig.stored();
    for token in [&client.token, &session.token] {
        assert!(memchr::memmem::find(&stored, token.as_bytes()).is_none());
    }
    scene.rig.json(&["operator", "remove", "oncall"]).await;
    assert_eq!(
        (client.status("GET /api/status", "").await, session.status("GET /api/status", "").await),
        (401, 401)
    );
    assert_eq!(scene.records("operator_removed").await[0]["operator"], "oncall");
}

#[tokio::test]
async fn another_site_or_name_is_refused_even_with_a_token() {
    let (mut scene, client) = scene().await;
    let own = format!("Origin: http://{}", client.address);
    for (headers, status) in [
        (&[&own, "Sec-Fetch-Site: same-origin"][..], 200),
        (&["Host: LOCALHOST:9000", "Origin: http://localhost:9000"], 200),
        (&["Host: rebound.example"], 403),
        (&["Host: localhost.rebound.example", "Origin: http://localhost.rebound.example"], 403),
        (&["Host: "], 403),
        (&["Origin: http://127.0.0.1:1"], 403),
        (&["Origin: null"], 403),
        (&["Sec-Fetch-Site: same-site"], 403),
    ] {
        assert_eq!(client.send("GET /api/status", headers, "").await.status, status, "{headers:?}");
    }
    let page = client.with("").send("GET /", &["Sec-Fetch-Site: cross-site"], "").await;
    assert_eq!((page.status, page.header("set-cookie")), (200, ""));
    assert!(page.header("content-security-policy").contains("frame-ancestors 'none'"));

    scene.rig.stop(nix::sys::signal::SIGTERM).await;
    scene.rig.configure(&format!("console = '{}'\nconsole_url = 'https://gate.example'", client.address));
    scene.rig.serve().await;
    assert!(scene.rig.text(&["console"]).await.starts_with("https://gate.example/#/sign-in/vgc_"));
    for (headers, status) in [
        (&["Host: gate.example", "Origin: https://gate.example"][..], 200),
        (&["Origin: https://gate.example"], 200),
        (&["Host: gate.example", "Origin: http://gate.example"], 403),
    ] {
        assert_eq!(client.send("GET /api/status", headers, "").await.status, status, "{headers:?}");
    }
}

#[tokio::test]
async fn the_proxy_never_dials_a_console_that_another_process_serves() {
    let mut scene = Scene::with("console = false\n", &[grant(GRANT)]).await;
    assert!(complaint(&scene.rig, &["console"]).await.contains("turns the console off"));
    // The reverse proxy before the console is played by the tracker.
    let front = scene.rig.origin.url("");
    let own = format!("{}console = '127.0.0.1:0'\n", scene.rig.store_setting());
    scene.rig.write("other.toml", &format!("{own}console_url = '{front}'"));
    let other = scene.rig.path("other.toml").display().to_string();
    let (mut console, _) = begin(&scene.rig, &["console", "--config", &other]).await;
    assert_eq!(scene.agent.get("/news").await.verdict(), (403, "forbidden_address"));
    console.kill().await.unwrap();
    scene.read("/news").await;

    scene.rig.write("other.toml", &own);
    let (_console, printed) = begin(&scene.rig, &["console", "--config", &other]).await;
    let url = printed["console"].as_str().unwrap();
    let web = format!("[connection.web]\norigin = '{url}'\naddresses = ['127.0.0.1']\n");
    scene.rig.configure(&format!("{web}[[agent.coder.grant]]\nconnection = 'web'\nread = ['pages']"));
    scene.crash().await;
    let (host, token) = (url.replace("http://", ""), &scene.agent.authorization);
    let request = format!("GET {url}/ HTTP/1.1\r\nHost: {host}\r\nProxy-Authorization: {token}\r\n\r\n");
    assert_eq!(scene.agent.dial().await.ask(request).await.verdict(), (403, "forbidden_address"));

    let port = url.rsplit(':').next().unwrap();
    scene.rig.configure("[agent.coder]");
    assert!(complaint(&scene.rig, &["run", "--host-port", port, "true"]).await.contains("is the console's"));
}

#[tokio::test]
async fn each_home_finds_its_own_console_whoever_has_the_usual_port() {
    let (one, other) = (Scene::new(&[grant(GRANT)]).await, Scene::new(&[grant(GRANT)]).await);
    for scene in [&one, &other] {
        assert_eq!(Client::of(&scene.rig).await.all("views?", "view").await, [scene.agent.view.as_str()]);
    }

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    one.rig.configure(&format!("console = '{}'", taken.local_addr().unwrap()));
    assert!(complaint(&one.rig, &["serve"]).await.contains("the console can't listen on"));
    for (setting, said) in
        [("'0.0.0.0:8643'", "operators' tokens would cross"), ("8643", "an address, or false")]
    {
        one.rig.configure(&format!("console = {setting}"));
        assert!(complaint(&one.rig, &["check"]).await.contains(said));
    }
}

#[tokio::test]
async fn the_command_serves_the_console_when_no_proxy_does() {
    let (mut scene, _) = scene().await;
    scene.rig.stop(nix::sys::signal::SIGKILL).await;
    let (_console, printed) = begin(&scene.rig, &["console"]).await;
    let client =
        Client { address: printed["console"].as_str().unwrap().replace("http://", ""), token: String::new() };
    let signed = client.json("POST /api/session", &secret_in(&printed)).await;
    let client = client.with(signed["token"].as_str().unwrap());
    assert_eq!(client.all("views?", "view").await, [scene.agent.view.as_str()]);

    scene.rig.configure(&format!("console = '{}'", client.address));
    scene.rig.serve().await;
    assert_eq!(scene.rig.json(&["console"]).await[0]["console"], printed["console"]);
}
