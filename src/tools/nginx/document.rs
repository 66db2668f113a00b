//! Lays out the finished file.

use super::directive::Place;
use super::route::Route;
use super::toml::{Entries, Header, Section, Value, document};

pub(super) fn write(
    source: &Place,
    mut sections: Vec<Section>,
    mut routes: Vec<Route>,
    is_whole: bool,
) -> String {
    if routes.iter().any(|route| route.auth.is_some()) {
        // It tells `check` that these were open in nginx too.
        for route in routes.iter_mut().filter(|route| route.forwards()) {
            route.auth.get_or_insert(Value::Flag(false));
        }
    }
    let defaults = Entries::default()
        .with_some("max_body", share(&mut routes, |_| true, |route| &mut route.max_body))
        .with_some(
            "request_headers",
            share(&mut routes, Route::forwards, |r| &mut r.request_headers),
        )
        .with_some("response_headers", share(&mut routes, |_| true, |r| &mut r.response_headers))
        .with_some("success_headers", share(&mut routes, |_| true, |r| &mut r.success_headers))
        .with_some("compress", share(&mut routes, Route::forwards, |r| &mut r.compress));
    sections.extend(defaults.if_any().map(|entries| Section {
        comments: Vec::new(),
        header: Header::Only("route_defaults"),
        entries,
    }));
    sections.extend(routes.into_iter().map(|route| Section {
        header: Header::Listed("routes"),
        entries: route.entries(),
        comments: route.comments,
    }));

    let name = source.file_name();
    let mut comments = vec![format!("Imported from {name} by `sluicegate import nginx`.")];
    if !is_whole {
        comments.push("Not all of it was carried over: the import's report says what.".into());
    }
    document(&comments, sections)
}

/// Takes a setting off the routes that it concerns, if there are several and they all agree on it.
fn share(
    routes: &mut [Route],
    concerns: fn(&Route) -> bool,
    setting: fn(&mut Route) -> &mut Option<Value>,
) -> Option<Value> {
    let mut values: Vec<_> =
        routes.iter_mut().filter(|route| concerns(route)).map(setting).collect();
    if values.len() < 2 || values.iter().any(|value| *value != values[0]) {
        return None;
    }
    values.iter_mut().fold(None, |_, value| value.take())
}
