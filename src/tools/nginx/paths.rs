//! The path that an upstream gets.

use http::uri::PathAndQuery;

use super::headers;
use super::route::{Pattern, Reach};
use super::variables::{self, Piece, constant, joined};

/// The path that the handler sees.
#[derive(Clone)]
pub(super) enum Path {
    Sent,
    /// Rewritten, and then matched to this location.
    Rematched(Vec<Piece>),
    /// Rewritten with `break`, after which nginx ignores the path in `proxy_pass`.
    Final(Vec<Piece>),
}

impl Path {
    pub(super) fn rewritten(&self) -> Option<&[Piece]> {
        match self {
            Self::Sent => None,
            Self::Rematched(new) | Self::Final(new) => Some(new),
        }
    }
}

pub(super) const QUERY_PASSES: &str = "the client's query is passed on, where nginx dropped it";

type NewPath = Option<(&'static str, String)>;

/// A path in a `proxy_pass` with variables is the whole target. Also says if it has the query.
pub(super) fn spelt_out_path(
    mut uri: Vec<Piece>,
    path: Path,
    reach: &Reach,
) -> Result<(NewPath, bool), String> {
    let mut strip = |ending: &str| {
        let ending = variables::split(ending);
        let ends_so = uri.ends_with(&ending);
        uri.truncate(uri.len() - if ends_so { ending.len() } else { 0 });
        ends_so
    };
    let is_original = strip("$request_uri");
    let keeps_query =
        is_original || ["$is_args$args", "$is_args$query_string", "?$args"].into_iter().any(strip);
    let current = Piece::Variable("uri".into());
    let mut uri = match path {
        Path::Sent => uri,
        Path::Rematched(new) | Path::Final(new) => {
            if uri.iter().any(|piece| matches!(piece, Piece::Variable(_)) && *piece != current) {
                return Err("its path has variables that a `rewrite` changes".into());
            }
            joined(
                uri.into_iter()
                    .flat_map(|piece| if piece == current { new.clone() } else { vec![piece] }),
            )
        }
    };
    uri.extend(is_original.then(|| current.clone()));
    Ok((if uri == [current] { None } else { whole_path(&uri, reach)? }, keeps_query))
}

/// A path in a plain `proxy_pass` replaces the part that the location matched.
pub(super) fn replaced_path(
    uri: &str,
    matched: &Pattern,
    path: Path,
    reach: &mut Reach,
) -> Result<NewPath, String> {
    let own = match (matched, &path) {
        (_, Path::Final(new)) => return whole_path(new, reach),
        (_, Path::Rematched(new)) if uri.is_empty() => return whole_path(new, reach),
        _ if uri.is_empty() => return Ok(None),
        (Pattern::Regex(_), _) => return Err("nginx allows no path here".into()),
        (Pattern::Exact(own) | Pattern::Prefix(own), _) => own,
    };
    let start = Piece::Text(uri.into());
    match (path, matched) {
        (Path::Rematched(mut new), _) => {
            let rest = new.get(..1).and_then(constant).and_then(|first| first.strip_prefix(own));
            new[0] = Piece::Text(rest.ok_or("a `rewrite` gives it only part of its path")?.into());
            whole_path(&joined([start].into_iter().chain(new)), reach)
        }
        _ if uri == own => Ok(None),
        (_, Pattern::Exact(_)) => whole_path(&[start], reach),
        // `replace_prefix` keeps one slash between the two parts, where nginx joins them as they are.
        _ if own.ends_with('/') && !uri.ends_with('/')
            || matched.needs_expression()
            || uri.contains('?') =>
        {
            reach.pattern = Pattern::Regex(format!("{}(.*)", matched.expression()));
            whole_path(&[start, Piece::Variable("1".into())], reach)
        }
        _ => Ok(whole_path(&[start], reach)?.map(|(_, prefix)| ("replace_prefix", prefix))),
    }
}

fn whole_path(pieces: &[Piece], reach: &Reach) -> Result<NewPath, String> {
    if pieces.contains(&Piece::Variable("request_uri".into())) {
        return Err("`$request_uri` stands inside its path".into());
    }
    let text = headers::template(pieces, &reach.pattern)?;
    let sample: String =
        pieces.iter().map(|piece| constant(std::slice::from_ref(piece)).unwrap_or("1")).collect();
    if !sample.starts_with('/')
        || sample.contains(['#', '$', '{'])
        || sample.parse::<PathAndQuery>().is_err()
    {
        return Err("the new path is not a plain path that starts with `/`".into());
    }
    let numbered =
        (1..=9).fold(text, |text, n| text.replace(&format!("{{param:{n}}}"), &format!("${n}")));
    Ok(Some(("rewrite", numbered)))
}
