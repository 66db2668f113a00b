//! Gives routes the priorities that make the gateway try them in nginx's order.

use super::expressions;
use super::route::{Pattern, Route};

/// `routes` is one server's, and the first that matches is to win. Most keep a priority of 0.
pub(super) fn assign(routes: &mut [Route]) {
    let ranks: Vec<_> = routes.iter().map(rank).collect();
    let paths: Vec<_> = routes.iter().map(|route| route.reach.pattern.expression()).collect();
    for earlier in (0..routes.len()).rev() {
        for later in earlier + 1..routes.len() {
            let needed = routes[later].priority + i64::from(ranks[earlier] < ranks[later]);
            if needed > routes[earlier].priority
                && expressions::may_overlap(&paths[earlier], &paths[later])
                && !misses(&routes[earlier].reach.pattern, &paths[later])
                && !misses(&routes[later].reach.pattern, &paths[earlier])
            {
                routes[earlier].priority = needed;
            }
        }
    }
}

fn misses(pattern: &Pattern, expression: &str) -> bool {
    matches!(pattern, Pattern::Exact(path) if !expressions::matches(expression, path))
}

/// How the gateway orders overlapping routes of one priority. File order settles ties.
fn rank(route: &Route) -> (bool, u8, usize, bool) {
    let (pattern, is_narrowed) = (&route.reach.pattern, !route.reach.filter.is_empty());
    let has_host = !route.hosts.is_empty();
    match pattern {
        Pattern::Exact(_) if !pattern.needs_expression() => (has_host, 2, 0, is_narrowed),
        Pattern::Prefix(path) if !pattern.needs_expression() => {
            (has_host, 0, path.len(), is_narrowed)
        }
        _ => (has_host, 1, 0, false),
    }
}
