//! The pages' files, compiled in. They hold no data: their scripts ask the API for that.

use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode, Uri, header};

use super::answer::Problem;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "icon.svg",
    "base.css",
    "parts.css",
    "view.css",
    "narrow.css",
    "agents.js",
    "api.js",
    "approvals.js",
    "dom.js",
    "feed.js",
    "flow.js",
    "main.js",
    "record.js",
    "search.js",
    "view.js",
    "views.js",
    "words.js"
];

pub(super) async fn serve(method: Method, uri: Uri) -> Response {
    let wanted = if uri.path() == "/" { "index.html" } else { uri.path().trim_start_matches('/') };
    let file = FILES.iter().find(|(name, _)| *name == wanted && matches!(method, Method::GET | Method::HEAD));
    let Some((name, text)) = file else {
        return Problem::new(StatusCode::NOT_FOUND, "nothing is here; /api/openapi.json describes the API")
            .into_response();
    };
    let media = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, media)], *text).into_response()
}
