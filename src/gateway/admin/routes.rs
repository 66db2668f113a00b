//! Which request goes where.

use std::net::SocketAddr;
use std::time::Duration;

use http::header::CONNECTION;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::oneshot;

use super::answer::{self, Answer, Outcome, Problem};
use super::client::Inquiry;
use super::counts::Counts;
use super::fleet::Peers;
use super::input::Fields;
use super::readiness::Phase;
use super::state::ThreadState;
use super::{
    auth, bans, certificates, dashboard, fleet, guard, keys, limits, metrics, networks, refusals,
    status, surges, usage,
};

const READ: &str = "GET, HEAD";
const NO_SUCH_PATH: &str = "nothing is served at this path; there are /metrics, /healthz, /readyz, \
    and under /api/v1: status, history, refusals, client, client/unblock, fleet, limits, \
    limits/NAME/keys/KEY, networks, surges, bans, bans/ID, \
    auth/NAME/keys/KEY, auth/NAME/consumers/CONSUMER, usage, usage/gateways/ID, \
    certificates/retry and reload";
const RELOAD_TIMEOUT: Duration = Duration::from_secs(60);

/// `listener_config` is the address that the file gave the socket which the request came through.
pub(super) async fn answer(
    request: Request<Incoming>,
    listener_config: SocketAddr,
    state: &ThreadState,
) -> Answer {
    route(request, listener_config, state).await.unwrap_or_else(Problem::into_answer)
}

async fn route(
    request: Request<Incoming>,
    listener_config: SocketAddr,
    state: &ThreadState,
) -> Outcome {
    let ((head, body), view) = (request.into_parts(), state.gateway.view.load_full());
    // The guards of a new address may be too weak for a connection made to the old one.
    let Some(settings) = view.settings.as_ref().filter(|new| new.address.value == listener_config)
    else {
        let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, "this address is given up");
        return Err(problem.with_header(CONNECTION, "close"));
    };
    if settings.token.is_none() {
        guard::check_browser(&head, view.tls.is_some())?;
    }
    let (path, reads) = (head.uri.path(), [Method::GET, Method::HEAD].contains(&head.method));
    if let Some(answer) = health(path, state).or_else(|| dashboard::file(path)) {
        return if reads { Ok(answer) } else { Err(Problem::only(READ)) };
    }
    if let Some(token) = &settings.token {
        guard::check_token(&head, token)?;
    }

    let (query, body) = (Fields::of_query(&head), Fields::of_body(&head, body).await?);
    let counts = Counts { snapshot: &view.snapshot, link: state.link(&view.snapshot) };
    let method = if reads { "GET" } else { head.method.as_str() };
    let segments: Vec<_> = path.splitn(7, '/').skip(1).collect();
    match (&segments[..], method) {
        (["metrics"], "GET") => Ok(metrics::answer(&state.gateway, &view)),
        (["api", "v1", "status"], "GET") => status::answer(&state.gateway, &view),
        (["api", "v1", "history"], "GET") => state.history.borrow().answer(),
        (["api", "v1", "limits"], "GET") => limits::list(&query, &view.snapshot),
        (["api", "v1", "surges"], "GET") => surges::list(&query, &view.snapshot),
        (["api", "v1", "networks"], "GET") => networks::list(&query, &view.snapshot),
        (["api", "v1", "refusals"], "GET") => refusals::list(&query, &view.snapshot),
        (["api", "v1", "fleet"], "GET") => fleet::list(&query, state, &view).await,
        (["api", "v1", "refusals" | "fleet"], _) => Err(Problem::only(READ)),
        (["api", "v1", "client"] | ["api", "v1", "client", "unblock"], "POST") => {
            query.allow(&[])?;
            let peers = Peers::read(state, &view, false).await;
            let inquiry = Inquiry::new(&body, &counts, &state.gateway.shield, peers)?;
            if path.ends_with("unblock") { inquiry.unblock().await } else { inquiry.look().await }
        }
        (["api", "v1", "client"] | ["api", "v1", "client", "unblock"], _) => {
            Err(Problem::only("POST"))
        }
        (
            ["metrics"] | ["api", "v1", "status" | "history" | "limits" | "networks" | "surges"],
            _,
        ) => Err(Problem::only(READ)),
        (["api", "v1", "limits", name, "keys", key], _) => {
            keys::answer(method, &decode(name), key, &query, &body, &counts).await
        }
        (["api", "v1", "bans"], "GET") => bans::list(&query, &view.snapshot),
        (["api", "v1", "bans"], "POST") => bans::add(&body, &view.snapshot),
        (["api", "v1", "bans"], _) => Err(Problem::only("GET, HEAD, POST")),
        (["api", "v1", "bans", id @ ..], "DELETE") => {
            bans::lift(&decode(&id.join("/")), &counts).await
        }
        (["api", "v1", "bans", ..], _) => Err(Problem::only("DELETE")),
        (["api", "v1", "auth", name, "keys", key], "DELETE") => {
            auth::drop_key(&decode(name), &decode(key), [&query, &body], &view.snapshot)
        }
        (["api", "v1", "auth", name, "consumers", consumer], "DELETE") => {
            auth::drop_consumer(&decode(name), &decode(consumer), [&query, &body], &view.snapshot)
        }
        (["api", "v1", "auth", _, "keys" | "consumers", _], _) => Err(Problem::only("DELETE")),
        (["api", "v1", "usage"], "GET") => usage::report(&query, &view.snapshot).await,
        (["api", "v1", "usage"], _) => Err(Problem::only(READ)),
        (["api", "v1", "usage", "gateways", id], "DELETE") => {
            usage::dismiss(id, &view.snapshot).await
        }
        (["api", "v1", "usage", "gateways", _], _) => Err(Problem::only("DELETE")),
        (["api", "v1", "certificates", "retry"], "POST") => {
            certificates::retry([&query, &body], &view.snapshot.managed)
        }
        (["api", "v1", "certificates", "retry"], _) => Err(Problem::only("POST")),
        (["api", "v1", "reload"], "POST") => reload(&body, state).await,
        (["api", "v1", "reload"], _) => Err(Problem::only("POST")),
        _ => Err(Problem::not_found("path", NO_SUCH_PATH)),
    }
}

fn decode(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into()
}

fn health(path: &str, state: &ThreadState) -> Option<Answer> {
    let (status, word) = match (path, state.gateway.phase()) {
        ("/healthz", _) => (StatusCode::OK, "alive"),
        ("/readyz", phase @ Phase::Ready) => (StatusCode::OK, phase.name()),
        ("/readyz", phase) => (StatusCode::SERVICE_UNAVAILABLE, phase.name()),
        _ => return None,
    };
    Some(answer::json(status, &json!({ "status": word })))
}

async fn reload(body: &Fields, state: &ThreadState) -> Outcome {
    body.allow(&[])?;
    let unavailable = |detail| Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail);
    let (request, outcome) = oneshot::channel();
    let asking = async {
        state.gateway.reloader.send(request).await.ok()?;
        outcome.await.ok()
    };
    let reloaded = tokio::time::timeout(RELOAD_TIMEOUT, asking).await;
    let reloaded =
        reloaded.map_err(|_| unavailable("the reload has not ended yet; see the log"))?;
    let reloaded = reloaded.ok_or_else(|| unavailable("the gateway is stopping"))?;
    let mut body = json!({
        "reloaded": reloaded.is_taken,
        "mistakes": reloaded.report.each_rendered(false),
        "warnings": reloaded.report.each_rendered(true),
        "needs_restart": reloaded.needs_restart,
    });
    if reloaded.is_taken {
        return answer::ok(&body);
    }
    body["error"] = StatusCode::UNPROCESSABLE_ENTITY.canonical_reason().into();
    body["detail"] = "the configuration has mistakes, and nothing has changed".into();
    Ok(answer::json(StatusCode::UNPROCESSABLE_ENTITY, &body))
}
